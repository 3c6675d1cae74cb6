"""`POST /sample`: independent samples, and on request the best answer among them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from motes.errors import FieldError
from motes.wire.base import FinishReason, Generation, Reply, Usage
from motes.wire.confidence import Confidence, Reading
from motes.wire.select import SelectedIfAsked, Selector, SelectSpec, Stopping, spelled_out
from motes.wire.smc import PotentialSpecs


class SampleSelectSpec(SelectSpec):
    valid: PotentialSpecs = []
    """Answers that pass these checks are preferred to all others."""
    stopping: Stopping | None = None
    """With this, `n` is the most samples to draw."""


_Short: Any = SampleSelectSpec | Selector | bool | None


class SampleRequest(Generation):
    n: int = Field(default=1, ge=1, lt=2**31)
    confidence: Confidence = None
    """A signal's name, or how to find answers and what to read. `select` implies `true`."""
    select: Annotated[
        SampleSelectSpec | None, BeforeValidator(spelled_out, json_schema_input_type=_Short)
    ] = None
    """A selector's name, or all of how to select."""

    @model_validator(mode="after")
    def _one_sample_is_no_consensus(self) -> Self:
        rule = self.select and self.select.stopping
        by_share = self.confidence and self.confidence.signals[0] == "share"
        if rule and by_share and rule.sure is not None and rule.round_size == 1:
            raise FieldError("select.stopping.round_size", "must be above 1 for the signal `share`")
        return self


class Sample(Reading):
    text: str
    """Without the end token and the stop string."""
    token_ids: list[int]
    """All that was sampled."""
    logprobs: list[float]
    """For each token, under the distribution that it was drawn from."""
    finish_reason: FinishReason


class SampleReply(Reply):
    samples: list[Sample]
    selected: SelectedIfAsked = None
    usage: Usage
