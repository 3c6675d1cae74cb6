"""The weighted negative log-likelihood of completions, with their prompt masked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

# Where a mask and position ids are all that ties a token to its past. Not so for recurrent layers.
_PURE_ATTENTION = {"llama", "qwen2", "qwen3", "mistral"}


@dataclass(frozen=True)
class Example:
    """One forward pass: a prompt, and some of its completions with their weights."""

    prompt: Sequence[int]
    completions: Sequence[Sequence[int]]
    weights: Sequence[float]


def can_share_prompt(config: Any) -> bool:
    return config.model_type in _PURE_ATTENTION and not getattr(config, "sliding_window", None)


def weighted_loss(model: Any, example: Example, temperature: float, share_prompt: bool) -> Any:
    """−Σ weight · log q(completion | prompt), where q is softmax(logits / temperature).

    The sweep samples at that temperature. Without it here, training would sharpen the logits to
    match the tempered samples, and the sweep would then temper them again.
    """
    parameter = next(model.parameters())
    with torch.device(parameter.device):
        logits = (_shared if share_prompt else _separate)(model, example, parameter.dtype)
        tokens = torch.tensor([token for each in example.completions for token in each])
        lengths = torch.tensor([len(each) for each in example.completions])
        weights = torch.tensor(example.weights).repeat_interleave(lengths)
    losses = torch.nn.functional.cross_entropy(
        logits.float() / temperature, tokens, reduction="none"
    )
    return (weights * losses).sum()


def _shared(model: Any, example: Example, dtype: Any) -> Any:
    """One row: the prompt, then every completion, each seeing only the prompt and itself."""
    start = len(example.prompt)
    tokens, positions, owners = list(example.prompt), list(range(start)), [-1] * start
    predictors = []
    for index, completion in enumerate(example.completions):
        fed = completion[:-1]
        predictors += [start - 1, *range(len(tokens), len(tokens) + len(fed))]
        tokens += fed
        positions += range(start, start + len(fed))
        owners += [index] * len(fed)
    owner = torch.tensor(owners)
    visible = ((owner[:, None] == owner) | (owner == -1)).tril()
    mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
    return model(
        input_ids=torch.tensor([tokens]),
        position_ids=torch.tensor([positions]),
        attention_mask=mask[None, None],
        logits_to_keep=torch.tensor(predictors),
        use_cache=False,
    ).logits[0]


def _separate(model: Any, example: Example, dtype: Any) -> Any:
    """A row for each completion. Padding comes last, where no real token can see it."""
    longest = max(map(len, example.completions))
    rows = [
        [*example.prompt, *each[:-1], *[0] * (longest - len(each))] for each in example.completions
    ]
    logits = model(input_ids=torch.tensor(rows), logits_to_keep=longest, use_cache=False).logits
    kept = zip(logits[:, -longest:], example.completions, strict=True)
    return torch.cat([row[: len(completion)] for row, completion in kept])
