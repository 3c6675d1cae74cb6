import itertools

import pytest

from tests.vllm_internals.rig import Job, drawn, tokens


def computed(finished):
    return sum(output.outputs[0].stop_reason for _, output in finished)


@pytest.mark.parametrize(
    "fields",
    [{"temperature": 0.2}, {"temperature": 1.5}, {"top_k": 2}, {"top_k": 2, "adapter": 1}],
    ids=str,
)
def test_each_sample_gets_the_tokens_it_would_alone_and_each_prefix_runs_once(rig, fields):
    jobs = [Job(tokens(58), seed=seed, max_tokens=10, **fields) for seed in range(6)]
    rig.add_together(jobs)
    finished = rig.drain()
    assert all(itertools.starmap(rig.is_right, finished))
    samples = [drawn(output) for _, output in finished]
    prefixes = {sample[:end] for sample in samples for end in range(1, len(sample))}
    assert computed(finished) == 58 + len(prefixes)
    assert samples == rig.run_alone([job for job, _ in finished])


def test_more_riders_than_the_batch_has_room_for_cost_one_sequence(rig):
    rig.add_together([Job(tokens(10), seed=seed, temperature=0) for seed in range(300)])
    finished = rig.drain()
    assert len(finished) == 300
    assert len({drawn(output) for _, output in finished}) == 1
    assert computed(finished) == 10 + 7


def test_other_temperatures_and_adapters_do_not_ride_along(rig):
    variants = [{}, {"temperature": 0.3}, {"top_k": 3}, {"adapter": 1}, {"adapter": 2}]
    rig.add_together([Job(tokens(10), **fields) for fields in variants])
    assert all(itertools.starmap(rig.is_right, rig.drain()))


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("leaver", [0, 1], ids=["leader", "rider"])
def test_the_others_go_on_when_one_is_aborted(rig, leaver, steps):
    names = rig.add_together([Job(tokens(40), seed=seed, top_k=1) for seed in range(3)])
    for _ in range(steps):
        rig.step()
    rig.abort(names[leaver])
    finished = rig.drain()
    assert [len(drawn(output)) for _, output in finished] == [8, 8]
    assert all(itertools.starmap(rig.is_right, finished))


def test_a_call_that_is_cancelled_while_it_arrives_leaves_nothing(rig):
    names = [rig.add(Job(tokens(5), seed=seed), call="cut short", call_size=3) for seed in (0, 1)]
    assert not rig.scheduler.has_requests()
    for name in names:
        rig.abort(name)
    assert not rig.scheduler.sharing._arriving


def test_a_small_call_passes_a_large_one_that_fills_the_batch(rig):
    large = [Job(tokens(3, seed), max_tokens=25) for seed in range(40)]
    rig.add_together(large)
    rig.step()
    assert len(rig.scheduler.running) == 16
    small = Job(tokens(5), max_tokens=3)
    rig.add_together([small])
    finished = rig.drain()
    assert small in [job for job, _ in finished[:3]]
    assert len(finished) == 41
    assert all(itertools.starmap(rig.is_right, finished))
