"""Sequences with the same tokens so far share one forward pass, until they part.

One of them, the leader, is scheduled. The others ride along: the worker draws each rider's token
from the leader's logits with the rider's own seed, so it gets the very token that it would have
drawn alone. Riders that draw another token than the leader go back to the queue, again in groups,
and find the leader's KV in the tail cache.
"""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vllm.v1.engine import EngineCoreEventType
from vllm.v1.request import RequestStatus

from motes_server.vllm.internals.tail_cache import TailCache


class Sharing:
    def __init__(self, scheduler: Any, tail_cache: TailCache) -> None:
        self._scheduler, self._tail_cache = scheduler, tail_cache
        self._riders: dict[Any, list[Any]] = {}
        self._arriving: dict[str, list[Any]] = defaultdict(list)
        self._leader_at: dict[Any, Any] = {}  # Leaders that have not moved on from their start.
        self._start_of: dict[Any, Any] = {}

    @staticmethod
    def fits(config: Any) -> bool:
        """These would lose, or trip over, the riders' rows in the sampler's output."""
        return not (
            config.parallel_config.enable_batch_sharded_sampling
            or config.model_config.return_sampling_mask
            or config.watermark_config
        )

    def admit(self, request: Any) -> None:
        """Holds the requests of one call until the last is here, so that none starts alone."""
        options = request.motes_options
        self._arriving[options.call].append(request)
        if len(self._arriving[options.call]) >= options.call_size:
            for each in self._arriving.pop(options.call):
                if not each.is_finished():
                    self._place(each, self._scheduler.waiting.add_request)

    def list_riders(self, step: Any) -> None:
        """Tells the worker whom to draw for, as (leader, rider, seed)."""
        step.motes_riders = [
            (leader.request_id, rider.request_id, rider.sampling_params.seed)
            for leader, riders in self._riders.items()
            if leader.request_id in step.num_scheduled_tokens and not leader.is_prefill_chunk
            for rider in riders
        ]

    def with_riders(self, step: Any, output: Any) -> tuple[Any, Any]:
        """The step and its output as if the riders had run, so that vLLM does the rest for them."""
        if not step.motes_riders:
            return step, output
        names, tokens = list(output.req_ids), list(output.sampled_token_ids)
        drawn = output.logprobs.logprob_token_ids[len(names) :, 0].tolist()
        step = copy.copy(step)
        step.num_scheduled_tokens = dict(step.num_scheduled_tokens)
        requests = self._scheduler.requests
        for (leader_name, name, _), token in zip(step.motes_riders, drawn, strict=True):
            names.append(name)
            tokens.append([token])
            leader, rider = requests.get(leader_name), requests.get(name)
            # With async scheduling, this step was planned before the last one parted some riders.
            if leader and rider and rider.motes_leader is leader and not _drops_output(leader):
                step.num_scheduled_tokens[name] = rider.num_in_flight_tokens = 1
                if rider.prefill_stats:
                    rider.prefill_stats.set(rider.num_prompt_tokens, rider.num_prompt_tokens, 0)
        return step, dataclasses.replace(output, req_ids=names, sampled_token_ids=tokens)

    def moved_on(self, request: Any) -> None:
        """No new rider can join this request: it has drawn a token, or ended."""
        if (start := self._start_of.pop(request, None)) is not None:
            del self._leader_at[start]
        if request.is_finished():
            call = self._arriving.get(request.motes_options.call)
            if call and all(each.is_finished() for each in call):
                del self._arriving[request.motes_options.call]

    def part(self) -> None:
        """Sends back to the queue each rider whose leader has ended or drawn another token."""
        leaving = []
        for leader, riders in list(self._riders.items()):
            tip = None if leader.is_finished() else _tip(leader)
            riders = [rider for rider in riders if not rider.is_finished()]
            parted = [rider for rider in riders if _tip(rider) != tip]
            if parted and tip:
                self._tail_cache.index(leader)
            leaving += parted
            self._riders[leader] = [rider for rider in riders if _tip(rider) == tip]
            if not self._riders[leader]:
                del self._riders[leader]
        for rider in leaving:
            self._place(rider, self._scheduler.waiting.prepend_request)

    def _place(self, request: Any, enqueue: Callable[[Any], None]) -> None:
        start = _distribution(request), tuple(request.all_token_ids)
        leader = self._leader_at.setdefault(start, request)
        request.motes_leader = leader
        assert request.status == RequestStatus.WAITING
        if leader is request:
            self._start_of[request] = start
            enqueue(request)
        else:
            self._riders.setdefault(leader, []).append(request)
            if self._scheduler.collect_stats:
                request.record_event(EngineCoreEventType.SCHEDULED)


def _distribution(request: Any) -> tuple[Any, ...]:
    """All that decides the next token's logprobs, but for the tokens so far."""
    params, adapter = request.sampling_params, request.lora_request
    sampling = params.temperature, params.top_p, params.top_k
    return *sampling, request.motes_options.reference_temperature, adapter and adapter.lora_int_id


def _tip(request: Any) -> tuple[int, int]:
    return request.num_tokens, request.all_token_ids[-1]


def _drops_output(request: Any) -> bool:
    return bool(request.num_stale_output_tokens and request.drop_stale_output)
