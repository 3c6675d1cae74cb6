"""How time grows with particles, prompt length and clients, on the simulated GPU.

python -m benchmarks.speed.scaling

The last column is what the client and the server add. It should not grow.
"""

import asyncio
import random
import time

from benchmarks.speed.servers import started
from motes import AsyncClient, PythonSyntax
from motes.concurrency import gather

# Runs for each client, particles, prompt tokens, clients.
CASES = [(8, 20, 400, 4), (2, 100, 400, 4), (1, 1000, 400, 1)]
CASES += [(8, 20, 50, 4), (8, 20, 8000, 4)]
CASES += [(8, 20, 400, 1), (2, 20, 400, 16), (1, 20, 400, 256)]


async def client_runs(url, potential, runs, particles, prompt_tokens):
    async with AsyncClient(url) as client:
        sampled = 0
        for _ in range(runs):
            prompt = random.choices(range(100, 40_000), k=prompt_tokens)
            reply = await client.smc(
                prompt_token_ids=prompt, particles=particles, max_tokens=64, potential=potential
            )
            sampled += reply.usage.completion_tokens
        return sampled


async def all_clients(url, potential, runs, particles, prompt_tokens, clients):
    calls = (client_runs(url, potential, runs, particles, prompt_tokens) for _ in range(clients))
    return sum(await gather(calls))


def main():
    random.seed(0)
    with started(["motes"], simulated=True) as servers:
        server = servers["motes"]
        print("route  particles  prompt  clients  sampled  seconds  CPU µs a token")
        for route, potential in {
            "/smc": {"kind": "python-syntax"},
            "/step": PythonSyntax(),
        }.items():
            for case in CASES:
                before, start = server.spent(), time.perf_counter()
                sampled = asyncio.run(all_clients(server.url, potential, *case))
                seconds, cpu = time.perf_counter() - start, (server.spent() - before)["cpu"]
                sizes = "".join(f"{size:9,}" for size in [*case[1:], sampled])
                print(f"{route:7}{sizes}{seconds:9.1f}{1e6 * cpu / sampled:9.0f}", flush=True)


if __name__ == "__main__":
    main()
