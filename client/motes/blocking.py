"""The blocking client."""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from motes.client import DEFAULT_URL, AsyncClient
from motes.wire.smc import SmcEvent, SmcRequest

P = ParamSpec("P")
T = TypeVar("T")


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    # A loop on its own thread also works where the caller's thread has one, as in Jupyter.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="motes", daemon=True).start()
    return loop


def _wait(awaitable: Awaitable[T]) -> T:
    async def call() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(call(), _background_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, this drops the request, and the server drops its work.


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(method(self._client, *args, **kwargs))

    return call


class Client:
    """`AsyncClient`, with the same options and methods, for code that is not async."""

    def __init__(self, url: str = DEFAULT_URL, **options: Any) -> None:
        self._client = AsyncClient(url, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    health = _blocking(AsyncClient.health)
    sample = _blocking(AsyncClient.sample)
    score = _blocking(AsyncClient.score)
    step = _blocking(AsyncClient.step)
    smc = _blocking(AsyncClient.smc)
    upload_adapter = _blocking(AsyncClient.upload_adapter)

    def smc_stream(
        self, request: SmcRequest | None = None, /, **fields: Any
    ) -> Generator[SmcEvent]:
        events = self._client.smc_stream(request, **fields)
        try:
            while (event := _wait(anext(events, None))) is not None:
                yield event
        except GeneratorExit:
            _wait(events.aclose())
            raise


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=_background_loop.cache_clear
    )  # Threads do not survive a fork.
