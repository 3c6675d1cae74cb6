"""vLLM's scheduler, with our stop rule, the tail cache and shared prefixes.

Stopping here, and not in the API process, ends a step at its very token. `stop_token_ids` could
do that for lines, but past 128 ids they need a higher cap, with which any request that also sets
`min_tokens` kills the engine.
"""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from motes_server.stopping import StopRule
from motes_server.vllm.internals.fairness import let_small_calls_in
from motes_server.vllm.internals.sharing import Sharing
from motes_server.vllm.internals.tail_cache import TailCache
from motes_server.vllm.options import drop_foreign_options, options_of
from motes_server.vllm.tokens import vocabulary_of


class _Stepping(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vocabulary = vocabulary_of(self.vllm_config.model_config)
        self.tail_cache = TailCache(self.kv_cache_manager) if TailCache.fits(self) else None
        self.sharing = None
        # Without the tail cache, each parting would cost more than sharing had saved.
        if self.tail_cache and Sharing.fits(self.vllm_config):
            self.sharing = Sharing(self, self.tail_cache)

    def add_request(self, request: Any) -> None:
        drop_foreign_options(request)
        request.motes_options = options = options_of(request.sampling_params)
        if options:
            so_far = request.prompt_token_ids[options.sampled_from :] if options.stop else []
            stop = [each.encode() for each in options.stop]
            request.motes_stop_rule = StopRule(self.vocabulary, stop, options.by_line, so_far)
            request.motes_computed_tokens = 0
        super().add_request(request)

    def _enqueue_waiting_request(self, request: Any) -> None:
        if self.sharing and request.motes_options and request.motes_options.call:
            self.sharing.admit(request)
        else:
            super()._enqueue_waiting_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        let_small_calls_in(self)
        return super().schedule(*args, **kwargs)

    def _update_after_schedule(self, step: Any) -> None:
        super()._update_after_schedule(step)
        for name, count in step.num_scheduled_tokens.items():
            if (request := self.requests[name]).motes_options:
                request.motes_computed_tokens += count
        if self.tail_cache:
            self.tail_cache.after_schedule()
        if self.sharing:
            self.sharing.list_riders(step)

    def update_from_output(self, step: Any, output: Any) -> Any:
        if not self.sharing:
            return super().update_from_output(step, output)
        outputs = super().update_from_output(*self.sharing.with_riders(step, output))
        self.sharing.part()
        return outputs

    def _update_request_with_output(
        self, request: Any, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        kept, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        if request.motes_options:
            if not stopped and any(map(request.motes_stop_rule.ends_at, kept)):
                request.status, stopped = RequestStatus.FINISHED_STOPPED, True
            if stopped:
                # The one free-form number that reaches the API process.
                request.stop_reason = request.motes_computed_tokens
            if self.sharing:
                self.sharing.moved_on(request)
        return kept, stopped

    def finish_requests(self, *args: Any, **kwargs: Any) -> Any:
        finished = super().finish_requests(*args, **kwargs)
        if self.sharing:
            for request in finished:
                if request.motes_options:
                    self.sharing.moved_on(request)
            self.sharing.part()
        return finished


class _AsyncStepping(_Stepping, AsyncScheduler):  # type: ignore[misc]
    pass


def make_scheduler(**arguments: Any) -> Any:
    """Stands where vLLM expects a class, because which one we need depends on the config."""
    is_async = arguments["vllm_config"].scheduler_config.async_scheduling
    return (_AsyncStepping if is_async else _Stepping)(**arguments)
