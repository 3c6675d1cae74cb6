"""The fork server's watch over one running program: its requests, its limits and its end."""

import ctypes
import errno
import json
import os
import select
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import limits, system_calls, usage

TICK_SECONDS = 0.1
CLONE_THREAD = 0x10000
# CLONE_PARENT, and every kind of new namespace.
CLONE_FORBIDDEN = 0x8000 | 0x7E020000

Watches = dict[int, Callable[[int], None]]  # What to do on a descriptor's poll events.


class Supervision:
    """The program's text never passes through here, so no later fork can find it in memory."""

    def __init__(
        self,
        group: int,
        seconds: float,
        scratch: tempfile.TemporaryDirectory[str],
        reply: socket.socket,
        handover: socket.socket,
        pipe: int,
        output: int,
    ) -> None:
        self.group, self.finished = group, False
        self._seconds, self._scratch = seconds, scratch
        self._reply, self._handover, self._pipe, self._output = reply, handover, pipe, output
        self._room, self._folders, self._slept = limits.OUTPUT_BYTES, 0, 0.0
        self._has_forked = self._has_killed = False
        self._breach: str | None = None
        self._held = ExitStack()
        exit_notice = os.pidfd_open(group)
        for descriptor in (pipe, output, exit_notice):
            self._held.callback(os.close, descriptor)
        self._held.enter_context(reply)
        self._held.enter_context(handover)
        self.watches: Watches = {
            pipe: self._drain,
            handover.fileno(): self._take_listener,
            exit_notice: lambda _: self.finish(),
            reply.fileno(): lambda _: self.finish(),  # The caller has hung up.
        }
        self._tell({"group": group})

    def tick(self) -> None:
        """Time spent waiting for a core or a disk is not charged, so load changes no verdict."""
        processes = self._processes()
        self._slept += TICK_SECONDS * usage.is_asleep(processes)
        if usage.cpu_seconds(processes) + self._slept > self._seconds:
            self._breach = "time"
        elif self._has_forked and usage.memory_bytes(processes) > limits.MEMORY_BYTES:
            self._breach = "memory"
        elif usage.overflows(self._scratch.name):
            self._breach = "scratch"
        if self._breach:
            self.finish()

    def finish(self) -> None:
        """End every process of the program, remove what it wrote, and only then reply."""
        self.finished = True
        os.killpg(self.group, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(self.group, 0)[1])
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self.group, 0)
        while self._pipe in self.watches:
            self._drain(0)
        if not self._breach and usage.overflows(self._scratch.name):
            self._breach = "scratch"
        self._scratch.cleanup()
        from_outside = code in (-signal.SIGKILL, -signal.SIGTERM) and not self._has_killed
        self._tell({"code": code, "breach": self._breach, "from_outside": from_outside})
        self.watches.clear()
        self._held.close()

    def _tell(self, message: dict[str, object]) -> None:
        with suppress(ConnectionError):
            self._reply.send(json.dumps(message).encode())

    def _processes(self) -> list[int]:
        return usage.members(self.group) if self._has_forked else [self.group]

    def _drain(self, _: int) -> None:
        if self._room:
            moved = os.splice(self._pipe, self._output, self._room)
            self._room -= moved
        else:
            with open(os.devnull, "wb") as nowhere:
                moved = os.splice(self._pipe, nowhere.fileno(), limits.MEBIBYTE)
        if not moved:
            del self.watches[self._pipe]

    def _take_listener(self, _: int) -> None:
        del self.watches[self._handover.fileno()]
        for listener in socket.recv_fds(self._handover, 1, 1)[1]:
            self._held.callback(os.close, listener)
            self._listener = listener
            self.watches[listener] = self._answer

    def _answer(self, events: int) -> None:
        if events & select.POLLIN:
            system_calls.answer(self._listener, self._refusal)
        elif events & select.POLLHUP:
            del self.watches[self._listener]

    def _refusal(self, call: str, arguments: list[int]) -> int:
        if call in ("kill", "tgkill"):
            target = ctypes.c_int(arguments[0]).value
            if target not in (0, -self.group) and usage.group_of(target) != self.group:
                return errno.EPERM
            self._has_killed = True
            return 0
        if call in ("mkdir", "mkdirat"):
            self._folders += 1
            return errno.EDQUOT if self._folders > limits.FOLDERS else 0
        # RLIMIT_NPROC would not do: it spares root, and counts the user's other programs.
        flags = arguments[0] if call == "clone" else 0
        if flags & CLONE_FORBIDDEN:
            return errno.EPERM
        processes = self._processes()
        if not flags & CLONE_THREAD:
            self._has_forked = True
            if len(processes) >= limits.PROCESSES:
                return errno.EAGAIN
        return errno.EAGAIN if len(usage.threads(processes)) >= limits.THREADS else 0
