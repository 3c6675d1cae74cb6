"""Grade answers in the sandbox and in a fresh interpreter each, on the same cores, cache empty.

python -m benchmarks.sandbox_grading PROBLEMS ANSWERS [--sample N]

The fresh interpreters are NOT confined: give it only answers that you trust. Answers that could
reach for the network are left out of both sides.
"""

import asyncio
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from motes.concurrency import gather
from motes_eval.ds1000 import extract_answer, grade, libraries_of, load_problems
from motes_eval.ds1000.answers import load_answers
from motes_eval.ds1000.grading import GRADING_SECONDS, grading_program
from motes_eval.sandbox import open_sandbox
from motes_eval.sandbox.environment import Environment
from motes_eval.sandbox.fork_client import VARIABLES

NETWORK = re.compile(
    r"fetch_|download|urllib|requests|socket|://|get_dataset_names"
    r"|load_dataset\((?![\"'](exercise|penguins|planets|tips)[\"']\))"
)


def is_offline(answer):
    return not NETWORK.search(answer.text) and "fetch_" not in answer.problem.code_context


def fresh(answer, home):
    """Whether it passed, and the seconds. Same libraries and bytecode, a warm font cache."""
    environment = Environment.default()
    program = grading_program(answer.problem, extract_answer(answer.text))
    variables = VARIABLES | {
        "HOME": home,
        "SEABORN_DATA": str(environment.data),
        "PYTHONPATH": os.pathsep.join(map(str, environment.layers())),
    }
    text = f"source, run = {program.source!r}, exec\n{program.driver}\nopen('passed', 'w').close()"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "program.py").write_text(text)
        start = time.perf_counter()
        command = ["timeout", str(GRADING_SECONDS), environment.python, "program.py"]
        subprocess.run(
            command,
            input=b"",
            capture_output=True,
            cwd=scratch,
            env=variables | {"PATH": os.defpath},
        )
        return Path(scratch, "passed").exists(), time.perf_counter() - start


async def sandboxed(answers, workers):
    slots = asyncio.Semaphore(workers)
    libraries = libraries_of(answer.problem for answer in answers)
    async with open_sandbox(libraries=libraries, workers=workers, cache=False) as sandbox:

        async def timed(answer):
            async with slots:
                start = time.perf_counter()
                verdict = await grade(sandbox, answer.problem, answer.text)
                return verdict.passed, time.perf_counter() - start

        return await gather(map(timed, answers))


@click.command(help=__doc__)
@click.argument("problems", type=Path)
@click.argument("answers", type=Path)
@click.option("--sample", type=int, help="Take a seeded subset.")
@click.option("--workers", default=len(os.sched_getaffinity(0)))
def main(problems, answers, sample, workers):
    answers = list(filter(is_offline, load_answers(answers, load_problems(problems))))
    if sample:
        answers = sorted(random.Random(0).sample(answers, sample), key=lambda each: each.problem.id)
    start = time.perf_counter()
    ours = asyncio.run(sandboxed(answers, workers))
    middle = time.perf_counter()
    with ThreadPoolExecutor(workers) as threads, tempfile.TemporaryDirectory() as home:
        theirs = list(threads.map(lambda answer: fresh(answer, home), answers))
    totals = middle - start, time.perf_counter() - middle
    medians = [statistics.median(seconds for _, seconds in side) for side in (ours, theirs)]
    print(f"{len(answers)} answers, {workers} workers")
    for name, side, total, median in zip(
        ("sandbox", "fresh"), (ours, theirs), totals, medians, strict=True
    ):
        passed = sum(passed for passed, _ in side)
        print(f"{name:8} {passed} passed  {total:6.1f} s in all  median {median * 1000:6.1f} ms")
    print(
        f"speed-up {totals[1] / totals[0]:.1f} in all, {medians[1] / medians[0]:.1f} in the median"
    )
    rows = list(zip(answers, ours, theirs, strict=True))
    each = statistics.median(slow[1] / fast[1] for _, fast, slow in rows)
    print(f"median of each program's own speed-up {each:.1f}")
    print("verdicts that differ:", [answer.problem.id for answer, a, b in rows if a[0] != b[0]])


if __name__ == "__main__":
    main()
