"""Validity: the answer has a statement, runs on the first input, and leaves its output defined."""

from dataclasses import dataclass

from motes.python_lines import complete_lines, source_lines
from motes.python_prefix import closed_statements, syntax_error, unmendable_error
from motes.sandbox import PASSED, Sandbox, Verdict, driven, run_reliably
from motes_eval.ds1000.answers import extract_answer, has_ended
from motes_eval.ds1000.frame import Frame, frame_of
from motes_eval.ds1000.problems import Problem
from motes_eval.sandbox.warm_sets import imported_by

CHECK_SECONDS = 30.0
EMPTY = Verdict(status="failed", exception="EmptyAnswer", message="the answer has no statement")

DEFINED = """
if "result" not in names:
    raise NameError("name 'result' is not defined")
"""
DIGEST = """
from runner.digest import digest
value = digest(names["result"])
"""


@dataclass(frozen=True)
class NoError:
    """The no-error potential of one problem. It never sees the tests or the expected output."""

    sandbox: Sandbox
    problem: Problem
    seconds: float = CHECK_SECONDS

    async def prefix(self, text: str) -> bool:
        return (await self.prefix_verdict(text)).passed

    async def complete(self, text: str) -> bool:
        return (await self.complete_verdict(text)).passed

    async def prefix_verdict(self, text: str) -> Verdict:
        """Runs the set-up and the closed statements of these complete lines, and nothing else."""
        text = complete_lines(text)
        if has_ended(text):
            return await self.complete_verdict(text)
        answer, frame = extract_answer(text), frame_of(self.problem.code_context)
        lines = source_lines(frame.kept(answer))
        if not frame.tail.startswith("\n") and frame.tail:
            lines = lines[:-1]  # The tail may continue the answer's last line.
        program = frame.head + "".join(lines)
        if fault := unmendable_error(program):
            return frame.locate(fault, answer)
        closed = closed_statements(program)
        if len(closed) <= len(frame.head):
            return PASSED
        return await self._run(frame, answer, closed, "")

    async def complete_verdict(self, text: str, ending: str = DEFINED) -> Verdict:
        """Runs the whole program on the first input, then the driver's `ending`."""
        answer, frame = extract_answer(text), frame_of(self.problem.code_context)
        code = frame.kept(answer)
        if all(line.strip()[:1] in ("", "#") for line in source_lines(code)):
            return EMPTY
        program = frame.head + code + frame.tail
        if fault := syntax_error(program):
            return frame.locate(fault, answer)
        return await self._run(frame, answer, program, ending)

    async def _run(self, frame: Frame, answer: str, program: str, ending: str) -> Verdict:
        source = program.removeprefix(frame.setup)
        libraries = imported_by(self.problem.code_context)
        checked = driven(source, frame.driver + ending, libraries, self.seconds)
        verdict = await run_reliably(self.sandbox, checked)
        return frame.locate(verdict, answer, skipped=frame.setup.count("\n"))


async def output_digest(sandbox: Sandbox, problem: Problem, text: str) -> str | None:
    """A digest of the answer's output on the first input, or None if it is not valid."""
    return (await NoError(sandbox, problem).complete_verdict(text, DEFINED + DIGEST)).value
