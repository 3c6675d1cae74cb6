"""Correctness, by DS-1000's own tests."""

from motes.sandbox import Program, Sandbox, Verdict, driven, run_reliably
from motes_eval.ds1000.answers import extract_answer
from motes_eval.ds1000.frame import frame_of
from motes_eval.ds1000.problems import Problem

GRADING_SECONDS = 120.0  # The authors' limit.

# The tests execute the answer with `exec`. Giving them `run` under that name tells the sandbox
# where the problem's code ends and the answer's begins.
TESTS = """
tests = {{"exec": run}}
exec({code_context!r}, tests)
tests["test_execution"](source)
if "test_string" in tests:
    tests["test_string"](source)
"""


def grading_program(problem: Problem, answer: str, seconds: float = GRADING_SECONDS) -> Program:
    return driven(answer, TESTS.format(code_context=problem.code_context), (), seconds)


async def grade(
    sandbox: Sandbox, problem: Problem, text: str, seconds: float = GRADING_SECONDS
) -> Verdict:
    """The verdict on a model's raw text. Raises `EnvironmentFault` if none can be reached."""
    answer, frame = extract_answer(text), frame_of(problem.code_context)
    verdict = await run_reliably(sandbox, grading_program(problem, answer, seconds))
    if verdict.status == "error" and (verdict.line or 0) <= frame.setup.count("\n"):
        # It may have been raised before the answer began. If so, the set-up alone raises too.
        await run_reliably(sandbox, driven("", frame.driver, (), seconds))
    return frame.locate(verdict, answer)
