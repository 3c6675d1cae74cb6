"""What a request of ours tells our scheduler and worker, through vLLM's `extra_args`."""

from typing import Any

import msgspec

REQUEST_PREFIX = "motes-"
_KEY = "motes"


class Options(msgspec.Struct, frozen=True):
    sampled_from: int = 0
    """Where the user's prompt ends. A stop string can start anywhere after that."""
    stop: tuple[str, ...] = ()
    by_line: bool = False
    reference_temperature: float = 1.0
    """For the second logprob of a sampled token, and for the logprobs of a scored one."""
    tail_cache: bool = True
    call: str = ""
    """Names the `call_size` requests that arrive together. Without it, a request shares nothing."""
    call_size: int = 1

    def as_extra_args(self) -> dict[str, Any]:
        return {_KEY: msgspec.structs.asdict(self)}


def options_of(sampling_params: Any) -> Options | None:
    """None for a request from vLLM's own routes."""
    given = (getattr(sampling_params, "extra_args", None) or {}).get(_KEY)
    return msgspec.convert(given, Options) if isinstance(given, dict) else None


def drop_foreign_options(request: Any) -> None:
    """The one route of vLLM's that lets callers nest a dict in `extra_args` sets its own prefix."""
    if not request.request_id.startswith(REQUEST_PREFIX) and request.sampling_params:
        (request.sampling_params.extra_args or {}).pop(_KEY, None)
