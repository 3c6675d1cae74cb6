"""vLLM's scheduler, with our stop rule and the tail cache.

Stopping here, and not in the API process, ends a step at its very token. `stop_token_ids` could
do that for lines, but past 128 ids they need a higher cap, with which any request that also sets
`min_tokens` kills the engine.
"""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from motes_server.stopping import StopRule
from motes_server.vllm.internals.tail_cache import TailCache
from motes_server.vllm.options import options_of
from motes_server.vllm.tokens import vocabulary_of


class _Stepping:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vocabulary = vocabulary_of(self.vllm_config.model_config)
        self.tail_cache = TailCache(self.kv_cache_manager) if TailCache.fits(self) else None

    def add_request(self: Any, request: Any) -> None:
        options = options_of(request.sampling_params)
        plain = request.prompt_token_ids and not (
            request.mm_features or request.resumable or request.prompt_embeds is not None
        )
        request.motes_stop_rule = None
        request.motes_tail_cache = bool(options and plain and options.tail_cache)
        if options and plain:
            # A tokenizer may have ids that the model lacks, and vLLM's own routes let them in.
            known = len(self.vocabulary.pieces)
            so_far = [t for t in request.prompt_token_ids[options.sampled_from :] if t < known]
            stop = [each.encode() for each in options.stop]
            request.motes_stop_rule = StopRule(self.vocabulary, stop, options.by_line, so_far)
        super().add_request(request)  # type: ignore[misc]

    def _update_request_with_output(
        self, request: Any, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        kept, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)  # type: ignore[misc]
        rule = request.motes_stop_rule
        if rule and not stopped and any(map(rule.ends_at, kept)):
            request.status = RequestStatus.FINISHED_STOPPED
            return kept, True
        return kept, stopped

    def _update_after_schedule(self: Any, scheduler_output: Any) -> None:
        super()._update_after_schedule(scheduler_output)  # type: ignore[misc]
        if self.tail_cache:
            self.tail_cache.after_schedule()


class _Sync(_Stepping, Scheduler):  # type: ignore[misc]
    pass


class _Async(_Stepping, AsyncScheduler):  # type: ignore[misc]
    pass


def make_scheduler(**arguments: Any) -> Any:
    """Stands where vLLM expects a class, because which one we need depends on the config."""
    is_async = arguments["vllm_config"].scheduler_config.async_scheduling
    return (_Async if is_async else _Sync)(**arguments)
