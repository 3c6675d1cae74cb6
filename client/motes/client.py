"""The async client."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from motes.connection import Connection, error_from
from motes.errors import ServerError
from motes.potential_specs import build_potential
from motes.potentials import Potential, Product
from motes.smc import Run
from motes.wire.base import Generation, Health, field_error, listed
from motes.wire.sample import SampleReply, SampleRequest
from motes.wire.score import ScoreReply, ScoreRequest
from motes.wire.smc import SmcEvent, SmcReply, SmcRequest
from motes.wire.step import StepReply, StepRequest

DEFAULT_URL = "http://127.0.0.1:8000"
KEY_VARIABLE = "MOTES_API_KEY"

G = TypeVar("G", bound=Generation)


def _checked(kind: type[G], request: G | None, fields: dict[str, Any]) -> G:
    if request is not None and not fields:
        return request
    try:
        return kind.model_validate({**dict(request or {}), **fields})
    except ValidationError as error:
        raise field_error(error) from None


class AsyncClient:
    """Each method takes a request, or its fields as keywords, or both.

    `key` defaults to the variable MOTES_API_KEY. `timeout` is in seconds, and by default a
    request may take as long as the model needs. `retries` counts further tries when the server
    cannot be reached.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        key: str | None = None,
        timeout: float | None = None,
        retries: int = 4,
    ) -> None:
        self._connection = Connection(url, key or os.environ.get(KEY_VARIABLE), timeout, retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def health(self) -> Health:
        return await self._connection.call("/health", None, Health)

    async def sample(self, request: SampleRequest | None = None, /, **fields: Any) -> SampleReply:
        request = _checked(SampleRequest, request, fields)
        return await self._connection.call("/sample", request, SampleReply)

    async def score(self, request: ScoreRequest | None = None, /, **fields: Any) -> ScoreReply:
        request = _checked(ScoreRequest, request, fields)
        return await self._connection.call("/score", request, ScoreReply)

    async def step(self, request: StepRequest | None = None, /, **fields: Any) -> StepReply:
        request = _checked(StepRequest, request, fields)
        return await self._connection.call("/step", request, StepReply)

    async def smc(self, request: SmcRequest | None = None, /, **fields: Any) -> SmcReply:
        """Runs SMC. `potential` is a spec, a Python object, or a list of either.

        With specs alone the server runs the loop. With an object it runs here, over `/step`.
        """
        run = self._plan(request, fields | {"stream": False})
        if isinstance(run, Run):
            return await run.result()
        return await self._connection.call("/smc", run, SmcReply)

    async def smc_stream(
        self, request: SmcRequest | None = None, /, **fields: Any
    ) -> AsyncGenerator[SmcEvent]:
        """Like `smc`, but yields an event with `step` for each step, then one with `result`."""
        run = self._plan(request, fields | {"stream": True})
        events = (
            run.events() if isinstance(run, Run) else self._connection.stream("/smc", run, SmcEvent)
        )
        event = SmcEvent()
        async with aclosing(events):
            async for event in events:
                if event.error is not None:
                    raise error_from(event.error, 422 if event.error.field else 500)
                yield event
        if event.result is None:
            raise ServerError("the stream ended before the run did")

    def _plan(self, request: SmcRequest | None, fields: dict[str, Any]) -> Run | SmcRequest:
        """A run to do here, or a request for the server."""
        factors = listed(fields.get("potential"))
        own = [factor for factor in factors if isinstance(factor, Potential)]
        if not own:
            return _checked(SmcRequest, request, fields)
        specs = [factor for factor in factors if not isinstance(factor, Potential)]
        request = _checked(SmcRequest, request, fields | {"potential": specs})
        return Run(self, request, Product(build_potential(request.potential), *own))
