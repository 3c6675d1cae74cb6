"""How a question becomes a request, and how its samples become one answer."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from motes.errors import FieldError
from motes.wire.base import Message, Strict, Temperature, field_error
from motes.wire.confidence import ConfidenceSpec
from motes.wire.sample import SampleRequest
from motes.wire.select import Probability, Selector, Stopping

M = TypeVar("M", bound=BaseModel)

_INSTRUCTIONS = {
    "answer": "Reason briefly, then end with a line of the form `Answer: <answer>`.",
    "boxed": "Reason briefly, then put the final answer in \\boxed{}.",
    "code": "Give the code in one fenced code block.",
}


def checked(kind: type[M], fields: Mapping[str, Any]) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise field_error(error) from None


class Asking(Strict):
    """All that decides the distribution of a question's samples and their confidences."""

    adapter: str | None = None
    thinking: bool = False
    temperature: Temperature = 0.7
    top_p: float = Field(default=0.8, ge=1e-6, le=1)
    top_k: int = Field(default=20, ge=0, lt=2**31)
    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    instruction: str | None = None
    """Follows the question. The default asks for the form that the answer rule looks for."""
    confidence: ConfidenceSpec = ConfidenceSpec()

    def request(
        self, question: str, choices: list[str] | None = None, **fields: Any
    ) -> SampleRequest:
        """`choices` are this question's own, and `fields` are further ones of the request."""
        if not question.strip():
            raise FieldError("question", "must not be empty")
        spec = self.confidence
        if choices:
            spec = checked(ConfidenceSpec, dict(spec) | {"choices": choices})
        instruction = self.instruction
        if instruction is None:
            instruction = _INSTRUCTIONS.get(str(spec.answer), "")
            if spec.choices:
                instruction += f" The answer is one of: {', '.join(spec.choices)}."
        content = f"{question}\n\n{instruction.strip()}" if instruction else question
        sampling = self.model_dump(exclude={"adapter", "instruction", "confidence"})
        return checked(
            SampleRequest,
            sampling
            | {"messages": [Message(role="user", content=content)]}
            | {"model": self.adapter, "confidence": spec}
            | fields,
        )


class Policy(Strict):
    """How many samples to draw, which to select, and when to abstain."""

    k: int = Field(default=8, ge=1, lt=2**31)
    selector: Selector = "vote"
    prefer_valid: bool = False
    stopping: Stopping | None = None
    threshold: Probability | None = None

    def request_fields(self, **checks: Any) -> dict[str, Any]:
        """`n` and `select` for `/sample`. `checks` are `select`'s `valid`, `call` and `setup`."""
        if self.prefer_valid != bool(checks.get("valid")):
            need = "needs a check of" if self.prefer_valid else "does not hold with a check of"
            raise FieldError("valid", f"this way of selecting {need} which answers are valid")
        select = self.model_dump(include={"selector", "stopping", "threshold"})
        return {"n": self.k, "select": select | checks}

    def __str__(self) -> str:
        parts = [f"{self.selector} among {'up to ' if self.stopping else ''}{self.k} samples"]
        if self.prefer_valid:
            parts.append("preferring valid ones")
        if self.stopping:
            parts.append(str(self.stopping))
        if self.threshold is not None:
            parts.append(f"abstaining below {self.threshold:.6g}")
        return ", ".join(parts)
