"""256 clients on every route, some of which hang up. Memory must stay flat, and no block held.

python -m benchmarks.speed.soak [--minutes 10]

vLLM runs in full, runner and kernels included, on a one-layer model with random weights. That
gives far more requests in the time than a real model would on a CPU.
"""

import asyncio
import random
import re
import time
from collections import Counter

import click
import httpx

from benchmarks.speed.servers import started
from motes import AsyncClient, PythonSyntax
from motes.concurrency import gather

CLIENTS = 256
GAUGES = ("vllm:kv_cache_usage_perc", "vllm:num_requests_running", "motes_sequences")


def some_request(client, rng):
    prompt = f"# {rng.randrange(5000)}\n" + "a = 1\n" * rng.randrange(1, 40)
    fields = {"prompt": prompt, "max_tokens": rng.randrange(1, 12), "top_k": rng.choice([0, 2])}
    particles = {"particles": 4, "step": 4}
    return rng.choice(
        [
            lambda: client.sample(n=4, **fields),
            lambda: client.smc(
                potential={"kind": "regex", "pattern": "[^e]*"}, **particles, **fields
            ),
            lambda: client.smc(potential=PythonSyntax(), **particles, **fields),
            lambda: client.score(prompt=prompt, choices=["b = 2", "c"]),
        ]
    )()


async def keep_asking(url, rng, deadline, counts):
    async with AsyncClient(url) as client:
        while time.monotonic() < deadline:
            try:
                await asyncio.wait_for(some_request(client, rng), rng.choice([None] * 9 + [0.5]))
                counts["answered"] += 1
            except TimeoutError:
                counts["abandoned"] += 1


async def soak(server, minutes):
    deadline, counts = time.monotonic() + 60 * minutes, Counter()

    async def watch():
        for minute in range(1, minutes + 1):
            await asyncio.sleep(60)
            sizes = [process.memory_info().rss >> 20 for process in server.processes()]
            memory = f"API {sizes[0]} MiB, engine {max(sizes[1:])} MiB"
            print(f"minute {minute:2}: {memory}, {dict(counts)}", flush=True)

    clients = (keep_asking(server.url, random.Random(n), deadline, counts) for n in range(CLIENTS))
    await gather([watch(), *clients])


@click.command(help=__doc__)
@click.option("--minutes", default=10)
def main(minutes):
    with started(["tiny"]) as servers:
        asyncio.run(soak(servers["tiny"], minutes))
        time.sleep(2)
        text = httpx.get(f"{servers['tiny'].url}/metrics").text
    left = {name: float(re.search(rf"^{name}\S* (\S+)$", text, re.M)[1]) for name in GAUGES}
    print(f"afterwards: {left}")
    if any(left.values()):
        raise click.ClickException("something is still held")


if __name__ == "__main__":
    main()
