"""The client of one or several `motes sandbox serve` services."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence
from typing import Self, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from motes.errors import InputError
from motes.sandbox import Program, SandboxError, Verdict

KEY_VARIABLE = "MOTES_SANDBOX_KEY"
ROUND_PAUSES = (0.0, 0.5, 2.0, 5.0)
SECONDS_SHUNNED = 10
CONNECTIONS_PER_SERVICE = 128
VERSIONS = TypeAdapter(dict[str, str])
VERDICT = TypeAdapter(Verdict)
T = TypeVar("T")


def sandbox_key(key: str | None = None) -> str:
    key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"set {KEY_VARIABLE} to the sandbox service's key, in printable ASCII")
    return key


class RemoteSandbox:
    """Sends equal programs to the same service, whose cache knows them, and fails over."""

    def __init__(self, urls: str | Sequence[str], key: str | None = None) -> None:
        self._urls = [url.rstrip("/") for url in ([urls] if isinstance(urls, str) else urls)]
        if not self._urls or not all(map(_is_address, self._urls)):
            raise InputError("a sandbox's address looks like http://HOST:PORT")
        connections = CONNECTIONS_PER_SERVICE * len(self._urls)
        # httpx's own queue slows down with its length, so requests wait here.
        self._slots = asyncio.Semaphore(connections)
        self._http = httpx.AsyncClient(
            headers={
                "authorization": f"Bearer {sandbox_key(key)}",
                "content-type": "application/json",
            },
            # A reply waits for the service's queue and for installs, so reading has much time.
            timeout=httpx.Timeout(3600, connect=5),
            limits=httpx.Limits(max_connections=connections),
        )
        self._shunned_until = dict.fromkeys(self._urls, 0.0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def run(self, program: Program) -> Verdict:
        body = program.model_dump_json().encode()
        urls = sorted(self._urls, key=lambda url: hashlib.sha256(url.encode() + body).digest())
        async with self._slots:
            return await self._ask(urls, "/run", body, VERDICT)

    async def versions(self) -> dict[str, str]:
        """The services' versions, which must agree: else a verdict would depend on the route."""
        found = [await self._ask([url], "/versions", None, VERSIONS) for url in self._urls]
        for url, versions in zip(self._urls, found, strict=True):
            if names := sorted({name for name, _ in versions.items() ^ found[0].items()}):
                raise SandboxError(
                    f"the sandboxes at {self._urls[0]} and {url} differ in {', '.join(names)}"
                )
        return found[0]

    async def _ask(
        self, urls: list[str], route: str, body: bytes | None, kind: TypeAdapter[T]
    ) -> T:
        for pause in ROUND_PAUSES:
            await asyncio.sleep(pause)
            for url in sorted(urls, key=lambda url: self._shunned_until[url] > time.monotonic()):
                try:
                    method = "POST" if body else "GET"
                    reply = await self._http.request(method, url + route, content=body)
                except httpx.TransportError as error:
                    fault = str(error) or type(error).__name__
                else:
                    if not reply.is_server_error:
                        return _read(url, reply, kind)
                    fault = f"HTTP {reply.status_code}"
                self._shunned_until[url] = time.monotonic() + SECONDS_SHUNNED
        raise SandboxError(f"no sandbox answers at {', '.join(urls)}: {fault}")


def _is_address(url: str) -> bool:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return address.scheme in ("http", "https") and bool(address.host)


def _read(url: str, reply: httpx.Response, kind: TypeAdapter[T]) -> T:
    if reply.status_code == httpx.codes.UNAUTHORIZED:
        raise SandboxError(f"the sandbox at {url} refused the key in {KEY_VARIABLE}")
    try:
        return kind.validate_json(reply.raise_for_status().content)
    except (httpx.HTTPStatusError, ValidationError):
        raise SandboxError(
            f"{url} did not answer as `motes sandbox serve` does (HTTP {reply.status_code})"
        ) from None
