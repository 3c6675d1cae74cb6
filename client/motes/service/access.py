"""Who may reach a service."""

import hmac
import ipaddress
import socket
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from motes.errors import FieldError, InputError
from motes.service.json_route import error_response


class RequireKey:
    """Middleware: every path but the open ones needs `Authorization: Bearer KEY`."""

    def __init__(self, app: ASGIApp, key: str, open_paths: Collection[str] = ("/health",)) -> None:
        self.app, self.open_paths = app, open_paths
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] != "lifespan" and scope["path"] not in self.open_paths:
            scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                key.encode("latin-1"), self._key
            ):
                app = error_response(FieldError("authorization", "wrong or missing key", 401))
                app.headers["www-authenticate"] = "Bearer"
        await app(scope, receive, send)


def check_address(host: str, port: int, key: str | None, key_variable: str) -> None:
    """Refuses an address that is taken, or that other machines could reach without a key."""
    try:
        family, _, _, _, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        if not key and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(f"other machines could reach {host}: set a key in {key_variable}")
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port"
        ) from error
