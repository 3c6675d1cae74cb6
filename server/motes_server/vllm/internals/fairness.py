"""Lets small calls past large ones, which could fill the batch for thousands of steps."""

import time
from collections import deque
from typing import Any


def let_small_calls_in(scheduler: Any) -> None:
    """While large calls hold over half the batch, small ones go first and may take their places.

    A sequence that loses its place finds its KV in the cache when it comes back.
    """
    waiting, running, places = scheduler.waiting, scheduler.running, scheduler.max_num_active_reqs
    if not waiting or not isinstance(waiting, deque):  # With priorities, the operator has chosen.
        return

    def is_large(request: Any) -> bool:
        return bool(request.motes_options and request.motes_options.call_size > places // 4)

    large = list(filter(is_large, running))
    if len(large) <= len(running) // 2:
        return
    small = [request for request in waiting if not is_large(request)]
    if not small:
        return
    lacking = len(small) - (places - len(running))
    for _ in range(min(lacking, len(large) - places // 2)):
        running.remove(youngest := large.pop())
        scheduler._preempt_request(youngest, time.monotonic())
    scheduler.waiting.remove_requests(small)
    scheduler.waiting.prepend_requests(reversed(small))
