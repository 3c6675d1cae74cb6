"""`POST /sample`: independent samples."""

from pydantic import Field

from motes.wire.base import FinishReason, Generation, Reply, Usage


class SampleRequest(Generation):
    n: int = Field(default=1, ge=1, lt=2**31)


class Sample(Reply):
    text: str
    """Without the end token and the stop string."""
    token_ids: list[int]
    """All that was sampled."""
    logprobs: list[float]
    """For each token, under the distribution that it was drawn from."""
    finish_reason: FinishReason


class SampleReply(Reply):
    samples: list[Sample]
    usage: Usage
