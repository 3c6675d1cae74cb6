"""Fork a confined child for each program, and watch over them all in one thread.

The control socket carries one message a program: its seconds, with three descriptors. They are a
socket for the reply, a memory file that holds the program and then its report, and one for its
output. When the control socket closes, for whatever reason, every program is ended.
"""

import os
import select
import socket
import tempfile
import time
from contextlib import suppress

from . import child, files, system_calls
from .preload import MissingModules
from .supervision import TICK_SECONDS, Supervision

PR_SET_CHILD_SUBREAPER = 36


def try_filter() -> None:
    """Raise if this kernel, or the container's own filter, will not let a fork load ours."""
    if (process := os.fork()) == 0:
        try:
            system_calls.restrict()
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]):
        raise OSError(f"no seccomp filter with a listener: {os.strerror(code)}")


class ForkServer:
    def __init__(
        self, control: socket.socket, home: str, rules: list[files.Rule], missing: MissingModules
    ) -> None:
        self._control, self._home, self._rules, self._missing = control, home, rules, missing
        self._running: list[Supervision] = []

    def serve(self) -> None:
        # A program's orphans come to this process to be reaped: a container may have no init.
        system_calls.libc.prctl(PR_SET_CHILD_SUBREAPER, 1)
        next_tick = 0.0
        try:
            while self._wait():
                if time.monotonic() >= next_tick:
                    for program in self._running:
                        if not program.finished:
                            program.tick()
                    next_tick = time.monotonic() + TICK_SECONDS
                self._running = [program for program in self._running if not program.finished]
        finally:
            for program in self._running:
                if not program.finished:
                    program.finish()

    def _wait(self) -> bool:
        """Handle what happens within one tick. False once the caller has gone."""
        poll = select.poll()
        owners = {watched: program for program in self._running for watched in program.watches}
        for descriptor in (*owners, self._control.fileno()):
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(TICK_SECONDS * 250 if self._running else None))
        for descriptor, program in owners.items():
            if descriptor in ready and descriptor in program.watches:
                program.watches[descriptor](ready[descriptor])
        return self._control.fileno() not in ready or self._accept()

    def _accept(self) -> bool:
        seconds, descriptors, _, _ = socket.recv_fds(self._control, 64, 3)
        if not seconds:
            return False
        reply, exchange, output = descriptors
        scratch = tempfile.TemporaryDirectory(dir=self._home, ignore_cleanup_errors=True)
        pipe, childs_pipe = os.pipe()
        handover, childs_handover = socket.socketpair()
        if (group := os.fork()) == 0:
            child.live(
                exchange, childs_pipe, childs_handover, scratch.name, self._rules, self._missing
            )
        with suppress(PermissionError):  # The child was first, and has called exec since.
            os.setpgid(group, group)
        os.close(exchange)
        os.close(childs_pipe)
        childs_handover.close()
        caller = socket.socket(fileno=reply)
        self._running.append(
            Supervision(group, float(seconds), scratch, caller, handover, pipe, output)
        )
        return True
