import pytest

from motes.errors import FieldError
from motes.selection.budget import share_budget
from motes.wire.base import Usage
from motes.wire.sample import Sample, SampleReply, SampleRequest


class FixedConfidence:
    """Answers each prompt with the confidence that the prompt names."""

    def __init__(self):
        self.seeds = []

    async def sample(self, request):
        self.seeds.append(request.seed)
        fields = {"text": "a", "token_ids": [1], "logprobs": [0], "finish_reason": "stop"}
        one = Sample(answer="a", confidence=float(request.prompt), **fields)
        return SampleReply(samples=[one] * request.n, usage=Usage(completion_tokens=request.n))


def requests(*confidences, **fields):
    return [SampleRequest(prompt=str(each), n=5, **fields) for each in confidences]


@pytest.mark.parametrize(
    ("budget", "probe", "expected"),
    [
        (4, 1, [1, 1, 1, 1]),
        (9, 1, [1, 4, 1, 3]),
        (10, 2, [2, 3, 2, 3]),
        (5, 3, [1, 2, 1, 1]),
        (99, 1, [5] * 4),
    ],
)
async def test_the_budget_goes_to_the_least_sure_and_is_never_exceeded(budget, probe, expected):
    client = FixedConfidence()
    replies = await share_budget(client, requests(1.0, 0.2, 0.9, 0.3), budget, probe=probe)
    assert [len(reply.samples) for reply in replies] == expected
    assert [reply.usage.completion_tokens for reply in replies] == expected
    assert [reply.selected.confidence for reply in replies] == [1.0, 0.2, 0.9, 0.3]
    assert len(set(client.seeds)) == len(client.seeds)


async def test_a_budget_that_is_too_small_or_voids_a_threshold_is_refused():
    with pytest.raises(FieldError, match="at least 2"):
        await share_budget(FixedConfidence(), requests(0.1, 0.2), 1)
    with pytest.raises(FieldError, match="threshold"):
        await share_budget(FixedConfidence(), requests(0.1, select={"threshold": 0.5}), 4)
