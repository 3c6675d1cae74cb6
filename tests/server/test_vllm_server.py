"""What only `motes serve` on vLLM has: vLLM's own routes beside ours."""

import asyncio
import re

import httpx
import pytest

from motes import AsyncClient, Client
from motes.seeds import derive_seed
from tests.servers import MODEL, wait_until

PROMPT = (
    "import pandas as pd\n\ndf = pd.DataFrame({'a': [1, 2, 3], 'b': [4, 5, 6]})\n# Sum each row.\n"
)


@pytest.fixture
def http(vllm_server):
    with httpx.Client(base_url=vllm_server, timeout=None) as http:
        yield http


def gauge(http, name):
    return float(re.search(rf"^vllm:{name}\S* (\S+)$", http.get("/metrics").text, re.MULTILINE)[1])


def test_stepping_gives_the_very_tokens_of_stock_decoding(vllm_server, http, reference):
    """Requests on vLLM's own route get neither the tail cache nor sharing."""
    fields = {"prompt": PROMPT, "temperature": 0.6, "max_tokens": 24}
    seeds = [derive_seed(slot) for slot in range(4)]
    stepped, active = [[] for _ in seeds], list(range(len(seeds)))
    with Client(vllm_server) as client:
        while active:
            particles = [{"token_ids": stepped[slot], "seed": seeds[slot]} for slot in active]
            extensions = dict(
                zip(active, client.step(particles=particles, **fields).particles, strict=True)
            )
            for slot, extension in extensions.items():
                stepped[slot] += extension.token_ids
            active = [slot for slot in active if extensions[slot].finish_reason is None]
    for seed, tokens in zip(seeds, stepped, strict=True):
        body = fields | {"model": MODEL, "seed": seed, "return_token_ids": True, "logprobs": 1}
        (stock,) = http.post("/v1/completions", json=body).json()["choices"]
        assert stock["token_ids"] == tokens
        raw = reference.logprobs(reference.encode(PROMPT), tokens)
        assert stock["logprobs"]["token_logprobs"] == pytest.approx(raw, abs=1e-3)


@pytest.mark.parametrize("count", [100, 127, 128, 3000])
def test_many_stop_ids_with_min_tokens_do_not_kill_the_engine(http, count):
    body = {
        "prompt": "Hi",
        "max_tokens": 2,
        "min_tokens": 1,
        "stop_token_ids": list(range(9, 9 + count)),
    }
    assert http.post("/v1/completions", json=body).status_code < 500
    assert http.post("/sample", json={"prompt": "Hi", "max_tokens": 1}).status_code == 200


async def test_a_client_that_leaves_frees_its_requests_and_blocks(vllm_server, http):
    async with AsyncClient(vllm_server) as client:
        call = asyncio.create_task(client.sample(prompt="1, 2, 3,", top_k=2, n=8, max_tokens=8000))
        await asyncio.to_thread(wait_until, lambda: gauge(http, "kv_cache_usage_perc") > 0)
        call.cancel()
        await asyncio.wait([call])
        await client.sample(prompt="Hi", max_tokens=2)  # vLLM updates its gauges as it steps.
    wait_until(
        lambda: gauge(http, "kv_cache_usage_perc") == gauge(http, "num_requests_running") == 0
    )
