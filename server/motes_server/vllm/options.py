"""What a request of ours tells our scheduler and worker, through vLLM's `extra_args`."""

from typing import Annotated, Any

import msgspec

_KEY = "motes"


class Options(msgspec.Struct, frozen=True):
    sampled_from: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Where the user's prompt ends. A stop string can start anywhere after that."""
    stop: tuple[str, ...] = ()
    by_line: bool = False
    reference_temperature: Annotated[float, msgspec.Meta(ge=0.01, le=2)] = 1.0
    """For the second logprob of a sampled token, and for the logprobs of a scored one."""
    tail_cache: bool = True

    def as_extra_args(self) -> dict[str, Any]:
        return {_KEY: msgspec.structs.asdict(self)}


def options_of(sampling_params: Any) -> Options | None:
    """None for a request from vLLM's own routes. Their callers can put anything in `extra_args`."""
    try:
        return msgspec.convert(sampling_params.extra_args[_KEY], Options)
    except (AttributeError, TypeError, KeyError, msgspec.ValidationError):
        return None
