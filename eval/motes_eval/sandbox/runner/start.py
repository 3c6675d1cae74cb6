"""A fork server's start: shut itself in, import the libraries, and say how that went."""

import json
import os
import resource
import shutil
import socket
import sys
from contextlib import suppress

from .preload import MissingModules, preload

SOFT_LIMITS = ("AS", "DATA", "FSIZE", "CPU", "NOFILE", "NPROC")


def main() -> None:
    settings = json.loads(sys.argv.pop())
    control = socket.socket(fileno=settings["control"])
    home = os.getcwd()

    def tell(**message: object) -> None:
        with suppress(ConnectionError):
            control.send(json.dumps(message).encode())

    for name in SOFT_LIMITS:
        kind = getattr(resource, f"RLIMIT_{name}")
        resource.setrlimit(kind, (resource.getrlimit(kind)[1],) * 2)
    try:
        # Importing these asks the kernel for Landlock, and the system for libseccomp.
        from . import files, fork_server

        rules = files.shared_rules(settings["readable"])
        # Libraries then find none of the machine's fonts or settings, which a program could not
        # read, and which would make verdicts differ between machines.
        files.restrict(
            rules + files.rules(["/proc"], files.READ) + files.rules([home], files.WRITE)
        )
        fork_server.try_filter()
    except Exception as error:
        return tell(unavailable=str(error))
    missing = MissingModules(settings["pinned"])
    sys.meta_path.append(missing)
    try:
        preload(settings["preload"])
    except Exception as error:
        return tell(fault=f"{type(error).__name__}: {error}"[:500], missing=list(missing.names))
    tell(missing=list(missing.names))
    fork_server.ForkServer(control, home, rules, missing).serve()
    shutil.rmtree(home, ignore_errors=True)
