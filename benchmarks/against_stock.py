"""motes beside stock vLLM, in turn, on the same model, cores and DS-1000 prompts.

python -m benchmarks.against_stock DS1000_FILE [WORKLOAD ...]

Each round has its own seeded prompts, and each contender starts it with an empty cache. The first
contender of a workload is stock vLLM, with no plug-in, and the others are given as ratios to it.
"""

import asyncio
import contextlib
import os
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click
import httpx

from motes import AsyncClient
from motes.concurrency import gather
from motes.wire.base import Usage
from motes_eval.ds1000 import STOP, load_problems
from motes_server.vllm.launch import CPU_FLAGS, cpu_environment
from tests.servers import MODEL, running, running_server

VLLM_PYTHON = Path(__file__).parent.parent / ".venv-vllm" / "bin" / "python"


@dataclass(frozen=True)
class Workload:
    prompts: int
    samples: int
    contenders: tuple[tuple[str, str], ...]
    """The server and the way of each."""


WORKLOADS = {
    "stepping": Workload(4, 10, (("stock", "n"), ("unshared", "/step"), ("motes", "/step"))),
    "stepping-8": Workload(8, 10, (("stock", "n"), ("motes", "/step"))),
    "sample": Workload(3, 50, (("stock", "n"), ("motes", "/sample"))),
    "smc": Workload(4, 20, (("stock", "n"), ("motes", "/smc"))),
}


async def stock_n(url, samples, fields):
    async with httpx.AsyncClient(base_url=url, timeout=None) as http:
        reply = await http.post("/v1/completions", json=fields | {"n": samples})
    return Usage(completion_tokens=reply.raise_for_status().json()["usage"]["completion_tokens"])


async def by_steps(url, samples, fields):
    """A line at a time, in lock step. With stock's seeds, it draws the very same tokens."""
    particles = [{"token_ids": [], "seed": fields["seed"] + slot} for slot in range(samples)]
    usages = []
    async with AsyncClient(url) as client:
        while particles:
            reply = await client.step(particles=particles, **fields)
            usages.append(reply.usage)
            particles = [
                old | {"token_ids": old["token_ids"] + new.token_ids}
                for old, new in zip(particles, reply.particles, strict=True)
                if new.finish_reason is None
            ]
    return Usage.total(usages)


async def by_sample(url, samples, fields):
    async with AsyncClient(url) as client:
        return (await client.sample(n=samples, **fields)).usage


async def by_smc(url, samples, fields):
    async with AsyncClient(url) as client:
        return (await client.smc(particles=samples, **fields)).usage


WAYS = {"n": stock_n, "/step": by_steps, "/sample": by_sample, "/smc": by_smc}


def computed_by_stock(url):
    """Prompt tokens that missed the cache, and sampled tokens but for each sequence's last."""
    text = httpx.get(f"{url}/metrics").text

    def total(name):
        return sum(map(float, re.findall(rf"^vllm:{name}_total\S* (\S+)$", text, re.MULTILINE)))

    prefilled = total("prefix_cache_queries") - total("prefix_cache_hits")
    return int(prefilled + total("generation_tokens") - total("request_success"))


async def measure(url, way, samples, requests):
    """Seconds, tokens sampled and tokens computed."""
    httpx.post(f"{url}/reset_prefix_cache").raise_for_status()
    before, start = computed_by_stock(url), time.perf_counter()
    usage = Usage.total(await gather(WAYS[way](url, samples, fields) for fields in requests))
    seconds = time.perf_counter() - start
    computed = computed_by_stock(url) - before if way == "n" else usage.computed_tokens
    return seconds, usage.completion_tokens, computed


@contextlib.contextmanager
def started(names):
    os.environ |= cpu_environment() | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_CPU_KVCACHE_SPACE": "2"}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:

        def start(name):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if name == "stock":
                flags = [word for pair in CPU_FLAGS.items() for word in pair if word]
                flags += ["--host", "127.0.0.1", "--disable-uvicorn-access-log"]
                command = [VLLM_PYTHON, "-m", "vllm.entrypoints.cli.main", "serve", MODEL, *flags]
                server = running(command, folder)
            else:
                flags = ["--no-share-prefixes"] if name == "unshared" else []
                server = running_server(VLLM_PYTHON, MODEL, flags, folder)
            url = stack.enter_context(server)
            asyncio.run(stock_n(url, 2, {"prompt": "Warm up", "max_tokens": 4}))
            return url

        yield dict(zip(names, threads.map(start, names), strict=True))


def compare(name, urls, problems, rounds, max_tokens):
    workload = WORKLOADS[name]
    results = {contender: [] for contender in workload.contenders}
    for number in range(rounds):
        rng = random.Random(f"{name} {number}")
        settings = {"temperature": 0.6, "max_tokens": max_tokens, "stop": list(STOP)}
        requests = [
            settings | {"prompt": problem.prompt, "seed": rng.getrandbits(48)}
            for problem in rng.sample(problems, workload.prompts)
        ]
        for server, way in rng.sample(workload.contenders, len(workload.contenders)):
            run = measure(urls[server], way, workload.samples, requests)
            results[server, way].append(asyncio.run(run))

    print(f"\n{name}: {workload.prompts} prompts at once × {workload.samples}, {rounds} rounds\n")
    print("| Server | Way | Sampled | Computed | ÷ stock | Seconds | ÷ stock (range) |")
    print("|---|---|---|---|---|---|---|")
    stock = results[workload.contenders[0]]
    for (server, way), runs in results.items():
        seconds, sampled, computed = map(sum, zip(*runs, strict=True))
        ratios = [run[0] / floor[0] for run, floor in zip(runs, stock, strict=True)]
        print(
            f"| {server} | {way} | {sampled:,} | {computed:,} "
            f"| {computed / sum(floor[2] for floor in stock):.2f} | {seconds:.1f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=3)
@click.option("--max-tokens", default=64)
def main(data, workloads, rounds, max_tokens):
    workloads, problems = workloads or list(WORKLOADS), load_problems(data)
    names = {server for name in workloads for server, _ in WORKLOADS[name].contenders}
    with started(sorted(names)) as urls:
        for name in workloads:
            compare(name, urls, problems, rounds, max_tokens)


if __name__ == "__main__":
    main()
