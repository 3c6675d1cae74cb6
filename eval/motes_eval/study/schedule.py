"""What is left to draw, in an order that lets the server compute each prompt once."""

from collections import Counter
from collections.abc import Iterable

from motes_eval.study.stored import Job, Plan

_PROMPTS_IN_A_BLOCK = 16
_LARGEST_BATCH = 256  # Below the server's limit on `n`.


def missing_jobs(plan: Plan, done: Iterable[Job]) -> list[list[Job]]:
    """The jobs that are not done, grouped by checkpoint and prompt.

    A group runs at once, so it shares its prompt in the server's cache. Checkpoints take turns
    on a block of prompts: few adapters are in a batch, and the base model, which scores for all
    of them, still has the block cached.
    """
    done = set(done)
    samples: Counter[tuple[str, int]] = Counter()
    for job in done:
        if job.method == "iid":
            key = job.checkpoint, job.problem_id
            samples[key] = max(samples[key], job.run + job.particles)
    groups = []
    for start in range(0, len(plan.problem_ids), _PROMPTS_IN_A_BLOCK):
        for checkpoint in plan.checkpoints:
            for problem_id in plan.problem_ids[start : start + _PROMPTS_IN_A_BLOCK]:
                key = checkpoint.name, problem_id
                runs = [
                    Job(*key, "smc", m, run) for m in plan.particles for run in range(plan.runs)
                ]
                batches = [
                    Job(*key, "iid", min(_LARGEST_BATCH, plan.iid - first), first)
                    for first in range(samples[key], plan.iid, _LARGEST_BATCH)
                ]
                groups.append([job for job in runs if job not in done] + batches)
    return [group for group in groups if group]


def programs_in(groups: Iterable[list[Job]]) -> int:
    return sum(job.particles for group in groups for job in group)


def programs_per_prompt(plan: Plan) -> int:
    return sum(plan.particles) * plan.runs + plan.iid
