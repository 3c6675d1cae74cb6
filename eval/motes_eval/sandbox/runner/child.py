"""What a fork does first: shut itself in. Then it runs one program and exits."""

import json
import os
import random
import resource
import signal
import socket
import sys
import tempfile
from typing import NoReturn

from . import files, limits, system_calls
from .execution import Execution, Report
from .preload import SEED, MissingModules

PR_SET_PDEATHSIG = 1
_exit = os._exit


def live(
    exchange: int,
    pipe: int,
    handover: socket.socket,
    scratch: str,
    rules: list[files.Rule],
    missing: MissingModules,
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        system_calls.libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        program = json.loads(os.pread(exchange, os.fstat(exchange).st_size, 0))
        report = Report(exchange)
        try:
            lowered = _confine(pipe, handover, scratch, rules)
        except Exception as error:
            report.write(status="environment", exception=type(error).__name__, message=str(error))
            raise
        random.seed(SEED)  # The standard library draws a new seed after every fork.
        Execution(report, missing.names, lowered).judge(program["source"], program["driver"])
    finally:
        _exit(0)


def _confine(pipe: int, handover: socket.socket, scratch: str, rules: list[files.Rule]) -> set[int]:
    """Returns the limits that the caller's own ulimit holds below ours."""
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch
    sys.path.append(scratch)
    with open("/proc/self/statm", "rb") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    files.restrict([*rules, *files.rules([scratch], files.WRITE)])
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.dup2(handover.fileno(), 3)
    os.closerange(4, 2**31 - 1)
    lowered = set()
    for kind, wanted in {
        resource.RLIMIT_AS: mapped + limits.MEMORY_BYTES,
        resource.RLIMIT_NOFILE: limits.OPEN_FILES,
        resource.RLIMIT_FSIZE: limits.FILE_BYTES,
        resource.RLIMIT_CORE: 0,
    }.items():
        hard = resource.getrlimit(kind)[1]
        if hard != resource.RLIM_INFINITY and hard < wanted:
            lowered.add(kind)
        else:
            resource.setrlimit(kind, (wanted, wanted))
    listener = system_calls.restrict()
    with socket.socket(handover.family, handover.type, 0, 3) as server:
        socket.send_fds(server, [b"."], [listener])
    os.close(listener)
    return lowered
