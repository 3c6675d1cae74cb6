"""Run untrusted Python, confined, on this machine or on sandbox services."""

import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from motes.sandbox import IsolationUnavailable, Sandbox
from motes.sandbox_client import RemoteSandbox

__all__ = ["open_sandbox"]


@asynccontextmanager
async def open_sandbox(
    urls: Sequence[str] = (),
    *,
    libraries: Iterable[str] = (),
    workers: int | None = None,
    cache: bool = True,
) -> AsyncIterator[Sandbox]:
    """The services at `urls`, or with none, fork servers on this machine.

    `libraries` are import names to install now. Any other is installed when first imported.
    """
    if urls:
        async with RemoteSandbox(urls) as remote:
            await remote.versions()  # A wrong address or key, or a mismatch, shows now.
            yield remote
    elif sys.platform == "linux":
        from motes_eval.sandbox.local import open_local

        async with open_local(libraries, workers, cache) as local:
            yield local
    else:
        raise IsolationUnavailable("this is not Linux")
