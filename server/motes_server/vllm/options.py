"""What a request of ours tells our scheduler and worker, through vLLM's `extra_args`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

REQUEST_PREFIX = "motes-"
_KEY = "motes"


@dataclass(frozen=True)
class Options:
    sampled_from: int = 0
    """Where the user's prompt ends. A stop string can start anywhere after that."""
    stop: Sequence[str] = ()
    by_line: bool = False
    reference_temperature: float = 1.0
    """For the second logprob of a sampled token, and for the logprobs of a scored one."""
    tail_cache: bool = True
    call: str = ""
    """Names the `call_size` requests that arrive together. Without it, a request shares nothing."""
    call_size: int = 1

    def as_extra_args(self) -> dict[str, Any]:
        return {_KEY: vars(self)}


def options_of(sampling_params: Any) -> Options | None:
    """None for a request from vLLM's own routes."""
    given = (getattr(sampling_params, "extra_args", None) or {}).get(_KEY)
    return None if given is None else Options(**given)


def drop_foreign_options(request: Any) -> None:
    """The one route of vLLM's that lets callers nest a dict in `extra_args` sets its own prefix."""
    if not request.request_id.startswith(REQUEST_PREFIX) and request.sampling_params:
        (request.sampling_params.extra_args or {}).pop(_KEY, None)
