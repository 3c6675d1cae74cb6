import math
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from motes_eval.training.loss import Example, can_share_prompt, weighted_loss

SMALL = {
    "vocab_size": 30,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.3,
}
EXAMPLE = Example([5, 6, 7, 8], [[1, 2, 3], [9], [1, 4, 4, 4, 2]], [0.5, 0.2, 0.3])


class Bigram(torch.nn.Module):
    """After token 0 the odds are 1 : 2, and after token 1 they are 3 : 1."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.tensor([[1.0, 2.0], [3.0, 1.0]]).log())

    def forward(self, input_ids, logits_to_keep, **_):
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        return SimpleNamespace(logits=self.table[input_ids][:, kept])


@pytest.mark.parametrize("share_prompt", [True, False])
def test_the_loss_matches_a_hand_computation(share_prompt):
    example = Example(prompt=[1, 1, 0], completions=[[1, 0], [0]], weights=[0.75, 0.25])
    # Temperature 0.5 squares the odds, to 1 : 4 and 9 : 1. The prompt's tokens add nothing.
    by_hand = -0.75 * math.log(4 / 5 * 9 / 10) - 0.25 * math.log(1 / 5)
    assert weighted_loss(Bigram(), example, 0.5, share_prompt).item() == pytest.approx(by_hand)


def test_a_models_own_tempered_samples_teach_it_nothing():
    samples = Example(prompt=[0], completions=[[0], [1]], weights=[1 / 5, 4 / 5])

    def gradient(temperature):
        model = Bigram()
        weighted_loss(model, samples, temperature, True).backward()
        return model.table.grad.abs().max().item()

    assert gradient(0.5) < 1e-6
    assert gradient(1.0) > 0.1  # Without the temperature, it would learn to be sharper.


@pytest.mark.parametrize(
    ("kind", "more", "shares"),
    [
        ("llama", {}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("mistral", {"sliding_window": None}, True),
        ("mistral", {"sliding_window": 3}, False),
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"]}, False),
    ],
)
def test_loss_and_gradient_equal_those_of_a_plain_pass_for_each_sample(kind, more, shares):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SMALL, **more))
    assert can_share_prompt(model.config) == shares
    plain = 0
    for completion, weight in zip(EXAMPLE.completions, EXAMPLE.weights, strict=True):
        logits = model(torch.tensor([EXAMPLE.prompt + completion]), use_cache=False).logits[0, 3:-1]
        plain -= weight * (logits / 0.6).log_softmax(-1)[range(len(completion)), completion].sum()
    loss = weighted_loss(model, EXAMPLE, 0.6, shares)
    embeddings = model.get_input_embeddings().weight
    ours, theirs = ((each, *torch.autograd.grad(each, embeddings)) for each in (loss, plain))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
