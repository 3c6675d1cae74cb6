"""Runs a sweep: draws what the folder lacks, many prompts at once, and stores each run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from motes.client import AsyncClient
from motes.concurrency import gather
from motes.errors import FieldError, InputError, ServerError
from motes.sandbox import EnvironmentFault, Sandbox
from motes_eval.ds1000 import Problem, libraries_of, load_problems
from motes_eval.progress import progress_bar
from motes_eval.records import RunFolder, has_records, open_run, read_manifest, write_atomically
from motes_eval.sandbox import open_sandbox
from motes_eval.serving import DEFAULT_MODEL, connect, wait_until_back
from motes_eval.study import planning, stored
from motes_eval.study.checkpoints import caveat
from motes_eval.study.drawing import Drawer
from motes_eval.study.options import Kind, Options
from motes_eval.study.pacing import run_paced
from motes_eval.study.schedule import missing_jobs, programs_in, programs_per_prompt
from motes_eval.study.stored import Checkpoint, Job, Plan

_FURTHER_TRIES = 3
_UNKNOWN_MODEL = ("model", "target.model")  # A server that restarted has forgotten its uploads.
_TOO_LONG = ("prompt", "messages", "max_tokens")  # Where the server says that a prompt won't fit.


async def run_sweep(
    kind: Kind, options: Options, problems: Sequence[Problem] | None = None, dry_run: bool = False
) -> None:
    problems = problems or load_problems(options.data)
    split = planning.choose_split(options, problems)
    chosen = planning.choose_problems(options, problems, split)
    model = await _model(kind, options)
    with open_run(
        options.out, kind, planning.settings_of(options, model, problems, split)
    ) as folder:
        done = {draw.job for draw in folder.read(stored.DRAWS, stored.DrawKey)}
        plan = planning.extend_plan(folder, done, options, chosen, split)
        groups = missing_jobs(plan, done)
        _announce(plan, groups, options.max_tokens)
        if dry_run:
            return
        write_atomically(options.out / planning.SPLIT_FILE, split.model_dump_json() + "\n")
        if not groups:
            return folder.save_plan(plan)
        needed = {group[0].checkpoint for group in groups}
        adapters = [each for each in plan.checkpoints if each.name in needed - {stored.BASE.name}]
        async with (
            open_sandbox(options.sandbox, libraries=libraries_of(chosen)) as sandbox,
            connect(
                options.url, model, *(["--allow-uploads"] if adapters else []), retries=2
            ) as client,
        ):
            for checkpoint in adapters:
                await _make_available(client, checkpoint, model)
            health = await client.health()
            libraries = {f"sandbox {name}": v for name, v in (await sandbox.versions()).items()}
            folder.note_versions({health.engine: health.engine_version, **libraries})
            folder.save_plan(plan)
            await _Sweep(folder, plan, chosen, client, sandbox).run(groups, options)


class _Sweep:
    def __init__(
        self,
        folder: RunFolder,
        plan: Plan,
        problems: Sequence[Problem],
        client: AsyncClient,
        sandbox: Sandbox,
    ) -> None:
        self.folder, self.plan, self.client, self.sandbox = folder, plan, client, sandbox
        self.settings = stored.Settings.model_validate(folder.manifest.settings)
        self.problems = {problem.id: problem for problem in problems}
        self.checkpoints = {checkpoint.name: checkpoint for checkpoint in plan.checkpoints}
        self.listed = {each.problem_id for each in folder.read(stored.PROMPTS, stored.Prompt)}
        self.faults: dict[int, str] = {}
        self._recovering = asyncio.Lock()

    async def run(self, groups: list[list[Job]], options: Options) -> None:
        self.may_restart = options.url is not None
        total = _total_programs(self.plan)
        with progress_bar("Drawing", total, "programs", total - programs_in(groups)) as self.bar:
            await run_paced(groups, self._do_group, lambda: self.bar.update(0), options.concurrency)
        if len(self.faults) == len(self.problems):
            raise InputError(f"no problem could be run: {next(iter(self.faults.values()))}")

    async def _do_group(self, group: list[Job]) -> None:
        problem, checkpoint = (
            self.problems[group[0].problem_id],
            self.checkpoints[group[0].checkpoint],
        )
        adapter = self.settings.model if checkpoint == stored.BASE else checkpoint.adapter
        graded = self.folder.manifest.kind != "collect"
        drawer = Drawer(self.client, self.sandbox, self.settings, problem, adapter, graded)
        await gather(self._do(drawer, job) for job in group)

    async def _do(self, drawer: Drawer, job: Job) -> None:
        problem = drawer.problem
        try:
            if problem.id not in self.faults:
                self._store(problem, await self._draw(drawer, job))
        except (EnvironmentFault, FieldError) as error:
            if isinstance(error, FieldError) and error.field not in _TOO_LONG:
                raise
            if problem.id not in self.faults:
                self.faults[problem.id] = str(error)
                fault = stored.Fault(problem_id=problem.id, cause=str(error))
                self.folder.append(stored.FAULTS, fault)
        self.bar.update(job.particles)

    async def _draw(self, drawer: Drawer, job: Job) -> stored.Draw:
        """Rides out a restart. The run starts over on its own seed, so nothing is selected."""
        for _ in range(_FURTHER_TRIES):
            try:
                return await drawer.draw(job)
            except (ServerError, FieldError) as error:
                if isinstance(error, FieldError) and error.field not in _UNKNOWN_MODEL:
                    raise
            async with self._recovering:
                if self.may_restart:
                    await wait_until_back(self.client)
                checkpoint = self.checkpoints[job.checkpoint]
                await _make_available(self.client, checkpoint, self.settings.model)
        return await drawer.draw(job)

    def _store(self, problem: Problem, draw: stored.Draw) -> None:
        if problem.id not in self.listed:
            prompt = stored.Prompt(
                problem_id=problem.id,
                library=problem.library,
                family=problem.family,
                text=problem.prompt,
            )
            self.folder.append(stored.PROMPTS, prompt)
            self.listed.add(problem.id)
        self.folder.append(stored.DRAWS, draw)


async def _model(kind: Kind, options: Options) -> str:
    if options.url is not None:
        async with connect(options.url, options.model) as client:
            return (await client.health()).model
    if options.model is None and has_records(options.out):
        return str(read_manifest(options.out, kind).settings["model"])
    return options.model or DEFAULT_MODEL


async def _make_available(client: AsyncClient, checkpoint: Checkpoint, model: str) -> None:
    health = await client.health()
    if health.model != model:
        raise InputError(f"the server now runs {health.model}, and this sweep is of {model}")
    if checkpoint == stored.BASE or checkpoint.adapter in health.adapters:
        return
    if checkpoint.folder is None:
        raise InputError(f"{checkpoint.name} is neither a folder here nor an adapter on the server")
    with suppress(FieldError):  # The server may have the same weights under its --adapters.
        await client.sample(prompt_token_ids=[0], model=checkpoint.adapter, max_tokens=1)
        return
    if await client.upload_adapter(Path(checkpoint.folder)) != checkpoint.adapter:
        raise InputError(f"{checkpoint.folder} has changed since {checkpoint.name} was first swept")


def _total_programs(plan: Plan) -> int:
    return len(plan.checkpoints) * len(plan.problem_ids) * programs_per_prompt(plan)


def _announce(plan: Plan, groups: list[list[Job]], max_tokens: int) -> None:
    left, each = programs_in(groups), programs_per_prompt(plan)
    click.echo(
        f"{len(plan.problem_ids):,} prompts × {each:,} programs = "
        f"{len(plan.problem_ids) * each:,} programs a checkpoint, {_total_programs(plan):,} for "
        f"{', '.join(checkpoint.name for checkpoint in plan.checkpoints)}. "
        f"Left to draw: {left:,} programs, at most {left * max_tokens:,} tokens.",
        err=True,
    )
    for note in filter(None, map(caveat, plan.checkpoints)):
        click.echo(note, err=True)
