"""Takes each step once, however many runs ask for it.

A step depends only on a particle's tokens and seed. Runs that differ in M share their seeds, so
they ask for the same steps until resampling parts them.
"""

import asyncio

from motes.smc import Stepper
from motes.wire.base import Usage
from motes.wire.step import StepReply, StepRequest

_Key = tuple[tuple[int, ...], int | None]


class SharedSteps:
    """For requests that differ in their particles alone."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._asked: dict[_Key, tuple[asyncio.Task[StepReply], int]] = {}

    async def step(self, request: StepRequest, /) -> StepReply:
        states = [((tuple(state.token_ids), state.seed), state) for state in request.particles]
        new = {key: state for key, state in states if key not in self._asked}
        if new:
            rest = request.model_copy(update={"particles": list(new.values())})
            call = asyncio.create_task(self._stepper.step(rest))
            self._asked |= {key: (call, place) for place, key in enumerate(new)}
        sources = [self._asked[key] for key, _ in states]
        try:
            computed = (await call).usage.computed_tokens if new else 0
        except Exception:
            for key in new:  # So that a later try asks again.
                del self._asked[key]
            raise
        extensions = [(await source).particles[place] for source, place in sources]
        # A run is charged for all its tokens, as if it had been alone.
        usage = Usage(
            prompt_tokens=sources[0][0].result().usage.prompt_tokens,
            completion_tokens=sum(len(extension.token_ids) for extension in extensions),
            computed_tokens=computed,
        )
        return StepReply(particles=extensions, usage=usage)
