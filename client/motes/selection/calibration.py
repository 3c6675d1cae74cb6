"""The file that `motes calibrate` writes: a threshold, and all that its guarantee depends on."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from motes.errors import InputError
from motes.selection.recipe import Asking, Policy
from motes.wire.base import Strict, field_error
from motes.wire.sample import SampleRequest


class Calibration(Strict):
    format: Literal[1] = 1
    error_rate: float = Field(gt=0, lt=1)
    probability: float = Field(gt=0, lt=1)
    """With this probability, at most `error_rate` of the answers given are wrong."""
    policy: Policy
    model: str | None = None
    asking: Asking | None = None
    """Known, like `model`, when the pool came from `motes eval select`."""
    problems: int
    answered: int
    errors: int
    """What the policy did on the pool that it was fitted on."""

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            text = Path(path).read_text("utf-8-sig", errors="replace")
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(
                f"{path} is not from this version of `motes calibrate` ({field_error(error)})"
            ) from None

    def check_model(self, served: str) -> None:
        if self.model not in (None, served):
            raise InputError(f"the calibration holds for {self.model}, but this is {served}")

    def check_asking(self, asking: Asking) -> None:
        for name, value in self.asking or ():
            if getattr(asking, name) != value:
                what = "signal, answer rule or choices" if name == "confidence" else name
                raise InputError(f"the calibration was fitted with another {what}")

    def request(
        self,
        question: str,
        choices: list[str] | None = None,
        *,
        seed: int | None = None,
        **checks: Any,
    ) -> SampleRequest:
        """A request for `client.sample` that draws, selects and abstains as was calibrated."""
        fields = self.policy.request_fields(**checks)
        return (self.asking or Asking()).request(question, choices, seed=seed, **fields)
