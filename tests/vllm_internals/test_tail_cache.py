"""The tail cache and the stop rule, in vLLM's real scheduler, runner and kernels."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import pytest
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.platforms.cpu import CpuPlatform
from vllm.sampling_params import RequestOutputKind

from motes_server.vllm.launch import EXTENSIONS
from motes_server.vllm.options import Options

BLOCK, BLOCKS = 32, 17


@dataclass(frozen=True)
class Job:
    context: tuple
    adapter: int = 0
    seed: int = 0
    max_tokens: int = 8
    by_line: bool = False


class Rig:
    def __init__(self, folder, references, is_async):
        self.folder, self.references = folder, references
        self.engine = LLMEngine.from_engine_args(
            EngineArgs(
                model=str(folder),
                dtype="float32",
                enforce_eager=True,
                block_size=BLOCK,
                num_gpu_blocks_override=BLOCKS,
                max_num_batched_tokens=96,
                max_num_seqs=16,
                enable_lora=True,
                max_loras=2,
                async_scheduling=is_async,
                scheduler_cls=EXTENSIONS["--scheduler-cls"],
                worker_extension_cls=EXTENSIONS["--worker-extension-cls"],
            )
        )
        self.engine.collective_rpc("install_motes_logprobs")
        self.scheduler = self.engine.engine_core.engine_core.scheduler
        self.pool = self.scheduler.kv_cache_manager.block_pool
        self.jobs, self.names = {}, map(str, itertools.count())

    def add(self, job, tail_cache=True):
        options = Options(len(job.context), by_line=job.by_line, tail_cache=tail_cache)
        params = SamplingParams(
            temperature=0.8,
            seed=job.seed,
            max_tokens=job.max_tokens,
            logprobs=1,
            flat_logprobs=True,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
            extra_args=options.as_extra_args(),
        )
        name, adapter = next(self.names), f"adapter-{job.adapter}"
        lora = (
            LoRARequest(adapter, job.adapter, str(self.folder / adapter)) if job.adapter else None
        )
        self.engine.add_request(name, tokens_input(list(job.context)), params, lora_request=lora)
        self.jobs[name] = job

    def step(self):
        return [(self.jobs.pop(output.request_id), output) for output in self.engine.step()]

    def drain(self):
        finished = []
        for _ in range(5000):
            if not self.scheduler.has_requests():
                return finished
            finished += self.step()
        pytest.fail("the engine hangs")

    def run(self, job, **options):
        self.add(job, **options)
        ((_, output),) = self.drain()
        return output

    def is_right(self, job, output):
        (completion,) = output.outputs
        expected = self.references[job.adapter].logprobs(job.context, completion.token_ids, 0.8)
        return list(completion.logprobs.logprobs)[::2] == pytest.approx(expected, abs=1e-3)


@pytest.fixture(scope="module", params=[False, True], ids=["sync", "async"])
def running_rig(request, tiny):
    configure = CpuPlatform.check_and_update_config

    def as_on_a_gpu(config):
        configure(config)
        config.scheduler_config.async_scheduling = request.param  # The CPU platform turns it off.

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuPlatform, "check_and_update_config", staticmethod(as_on_a_gpu))
        rig = Rig(*tiny, request.param)
    assert (rig.engine.engine_core.engine_core.batch_queue is not None) == request.param
    yield rig
    rig.engine.engine_core.shutdown()


@pytest.fixture
def rig(running_rig):
    yield running_rig
    running_rig.drain()
    assert running_rig.pool.get_num_free_blocks() == BLOCKS - 1  # All but vLLM's null block.
    assert running_rig.engine.reset_prefix_cache()


def tokens(count, seed=0):
    return tuple(random.Random(seed).choices(range(20, 512), k=count))


def drawn(output):
    return tuple(output.outputs[0].token_ids)


@pytest.mark.parametrize("length", [5, 23, 24, 25, 40, 64])
def test_a_resubmitted_particle_computes_one_token(rig, length):
    first = Job(tokens(length))
    second = Job(first.context + drawn(rig.run(first)), seed=1)
    output = rig.run(second)
    assert output.num_cached_tokens == len(second.context) - 1
    assert rig.is_right(second, output)


def test_a_hit_can_end_inside_a_full_block(rig):
    rig.run(Job(tokens(100)))
    job = Job((*tokens(100)[:45], 7, 8, 9))
    output = rig.run(job)
    assert output.num_cached_tokens == 45
    assert rig.is_right(job, output)


def test_samples_of_one_prompt_compute_it_once(rig):
    for seed in range(5):
        rig.add(Job(tokens(50), seed=seed))
    finished = rig.drain()
    assert sorted(output.num_cached_tokens for _, output in finished) == [0, 49, 49, 49, 49]
    assert all(itertools.starmap(rig.is_right, finished))


@pytest.mark.parametrize("length", [20, 50])
def test_adapters_share_no_tail(rig, length):
    for adapter in (0, 1, 2):
        job = Job(tokens(length), adapter)
        output = rig.run(job)
        assert output.num_cached_tokens == 0
        assert rig.is_right(job, output)


@pytest.mark.parametrize("how", ["eviction", "reset"])
def test_a_block_that_was_given_away_is_no_hit(rig, how):
    job = Job(tokens(20))
    rig.run(job)
    if how == "reset":
        assert rig.engine.reset_prefix_cache()
    else:
        rig.run(Job(tokens(500, seed=1)))
    output = rig.run(job)
    assert output.num_cached_tokens == 0
    assert rig.is_right(job, output)


def test_a_sequence_that_fills_the_whole_cache_still_runs(rig):
    job = Job(tokens(500), max_tokens=2)
    assert drawn(rig.run(job)) == drawn(rig.run(job))


def test_a_line_step_stops_at_its_token(rig):
    job = Job(tokens(10), max_tokens=400, seed=4)
    whole = drawn(rig.run(job))
    pieces = rig.scheduler.vocabulary.pieces
    end = [b"\n" in pieces[token] for token in whole].index(True) + 1
    assert drawn(rig.run(Job(job.context, max_tokens=400, seed=4, by_line=True))) == whole[:end]


@pytest.mark.parametrize("extra", [7, {"stop": 7}, {"reference_temperature": 0}, {"stop": [""]}])
def test_stray_options_from_other_routes_do_no_harm(rig, extra):
    params = SamplingParams(max_tokens=2, logprobs=1, extra_args={"motes": extra})
    rig.engine.add_request("stray", tokens_input([30, 40]), params)
    outputs = []
    while rig.scheduler.has_requests():
        outputs += rig.engine.step()
    assert outputs[-1].finished


def churn(rig, monkeypatch):
    """Clones, forks, aborts and mixes adapters in a cache that is far too small."""
    rng, seen, finished = random.Random(0), Counter(), []
    preempt = rig.scheduler._preempt_request

    def counted(*args, **kwargs):
        seen["preempted"] += 1
        preempt(*args, **kwargs)

    monkeypatch.setattr(rig.scheduler, "_preempt_request", counted)
    roots = [tokens(length, seed=length) for length in (3, 30, 70)]
    contexts = list(roots)
    while len(finished) < 250:
        while len(rig.jobs) < 12:
            context = rng.choice(contexts[-6:] if rng.random() < 0.8 else roots)
            context = context[: rng.choice([150, 150, rng.randint(1, len(context))])]
            adapter = rng.choice([0, 0, 1, 2])
            for _ in range(rng.randint(1, 3)):
                rig.add(
                    Job(context, adapter, rng.getrandbits(60), rng.randint(1, 40), by_line=True)
                )
        for job, output in rig.step():
            finished.append((job, output))
            contexts.append(job.context + drawn(output))
            seen["tail hits"] += output.num_cached_tokens % BLOCK > 0
        if rng.random() < 0.05:
            name = rng.choice(sorted(rig.jobs))
            rig.engine.abort_request([name])
            del rig.jobs[name]
            seen["aborted"] += 1
    return finished + rig.drain(), seen


def test_no_token_changes_under_eviction_preemption_aborts_and_adapters(rig, monkeypatch):
    finished, seen = churn(rig, monkeypatch)
    assert min(seen["preempted"], seen["aborted"], seen["tail hits"]) > 15, seen
    assert all(itertools.starmap(rig.is_right, finished))
    assert rig.pool.get_num_free_blocks() == BLOCKS - 1
    assert sum(map(len, rig.scheduler.tail_cache._children.values())) < BLOCKS

    assert rig.engine.reset_prefix_cache()
    for job, _ in finished:
        rig.add(job, tail_cache=False)
    plain = dict(rig.drain())
    assert not any(output.num_cached_tokens % BLOCK for output in plain.values())
    assert [drawn(output) for _, output in finished] == [drawn(plain[job]) for job, _ in finished]


def test_a_hit_that_is_one_token_too_long_is_caught(rig, monkeypatch):
    rig.run(Job(tokens(50)))
    monkeypatch.setattr("motes_server.vllm.internals.tail_cache._shared_length", lambda *_: 9)
    job = Job((*tokens(50)[:40], 7, 8, 9))
    assert not rig.is_right(job, rig.run(job))
