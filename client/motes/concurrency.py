"""Running coroutines together."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


async def gather(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """All results, in order. The first error cancels the rest and is raised as it is."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    except Exception:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


class SharedCalls(Generic[K, T]):
    """Callers with the same key wait for one call, which ends when the last of them leaves."""

    def __init__(self) -> None:
        self._running: dict[K, asyncio.Future[T]] = {}
        self._waiting: Counter[K] = Counter()

    def __len__(self) -> int:
        return len(self._running)

    async def result(self, key: K, call: Callable[[], Awaitable[T]]) -> T:
        if key not in self._running:
            self._running[key] = asyncio.ensure_future(call())
        self._waiting[key] += 1
        try:
            return await asyncio.shield(self._running[key])
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._running.pop(key).cancel()
