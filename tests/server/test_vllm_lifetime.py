"""How `motes serve` on vLLM starts and ends. Each test needs a server of its own."""

import asyncio
import contextlib
import os
import subprocess

import httpx
import psutil
import pytest
import transformers

from motes import AsyncClient
from tests.servers import MODEL, answers, free_port, wait_until

KEY = "key-that-no-log-may-hold"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    config = transformers.LlamaConfig(
        vocab_size=512, hidden_size=64, intermediate_size=64, num_hidden_layers=1,
        num_attention_heads=1, max_position_embeddings=512, eos_token_id=None,
    )  # fmt: skip
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


@pytest.fixture
def start(vllm_python, tiny, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*flags, **environment):
            port, log = free_port(), tmp_path / "server.log"
            command = [
                vllm_python,
                "-m",
                "motes",
                "serve",
                tiny,
                "--load-format=dummy",
                f"--port={port}",
                *flags,
            ]
            output = stack.enter_context(log.open("w"))
            environment = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "1"} | environment
            process = stack.enter_context(
                subprocess.Popen(command, stdout=output, stderr=output, env=environment)
            )
            stack.callback(process.terminate)
            url = f"http://127.0.0.1:{port}"
            wait_until(lambda: process.poll() is not None or answers(url), 400)
            return process, url, log

        yield start


async def test_the_key_guards_vllms_routes_and_sigterm_lets_a_run_finish(start):
    process, url, log = start("--api-key", KEY)
    for path in ("/metrics", "/v1/models", "/version", "/tokenize", "/invocations", "/docs"):
        assert httpx.post(url + path).status_code == httpx.get(url + path).status_code == 401
    async with AsyncClient(url, key=KEY) as client:
        events = client.smc_stream(
            prompt_token_ids=[30], particles=4, step=1, max_tokens=100, seed=0
        )
        await anext(events)
        process.terminate()
        *steps, last = [event async for event in events]
    assert len(steps) == 99
    assert last.result.log_z == 0
    assert await asyncio.to_thread(process.wait, 60) == 0
    assert KEY not in log.read_text()


def test_the_process_ends_with_an_error_when_the_engine_dies(start):
    process, url, _ = start()
    (engine,) = (
        each for each in psutil.Process(process.pid).children() if "EngineCore" in each.name()
    )
    engine.kill()
    wait_until(lambda: not answers(url))
    assert process.wait(60) != 0


def test_too_little_memory_ends_in_one_line_that_says_what_to_do(start):
    process, _, log = start("--kv-cache-memory-bytes=20000", VLLM_CPU_KVCACHE_SPACE="")
    assert process.wait(60) == 1
    assert "too little memory" in "".join(log.read_text().splitlines()[-3:])
