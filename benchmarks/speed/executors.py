"""Executors for vLLM, with or without motes: one that counts, and one that stands in for a GPU."""

import itertools
import random
import time
from collections import Counter

import numpy as np
from transformers import AutoTokenizer
from vllm.v1.executor.uniproc_executor import AsyncOutputFuture, UniProcExecutor
from vllm.v1.outputs import AsyncModelRunnerOutput, LogprobsLists, ModelRunnerOutput

PASS_SECONDS = 0.008
PREFILL_SECONDS = 0.00002  # For each token.


class Counting(UniProcExecutor):
    """vLLM's own executor. POST /collective_rpc with the method `counts` reads the counts."""

    def _init_executor(self):
        super()._init_executor()
        self.counts = Counter()

    def execute_model(self, scheduler_output, non_block=False):
        self.count(scheduler_output)
        return super().execute_model(scheduler_output, non_block)

    def count(self, step):
        sizes = list(step.num_scheduled_tokens.values())
        decoded = sizes.count(1)
        self.counts.update(passes=bool(sizes), decoded=decoded, prefilled=sum(sizes) - decoded)
        return sum(sizes) - decoded

    def collective_rpc(self, method, *args, **kwargs):
        if method == "counts":
            return [dict(self.counts)]
        return super().collective_rpc(method, *args, **kwargs)


class Simulated(Counting):
    """Runs no model and no model runner. A pass takes a GPU's time, and writes lines like
    `a = b + c * d - e`, which repeat each other about as much as a real model's."""

    def _init_executor(self):
        super()._init_executor()
        self.scheduler_config.async_scheduling = True  # As on a GPU.
        self._model = _Lines(AutoTokenizer.from_pretrained(self.model_config.tokenizer))
        self._unread, self._last, self._free_at, self._output = {}, {}, 0.0, None

    def execute_model(self, scheduler_output, non_block=False):
        start, step = time.thread_time(), scheduler_output
        seconds = PASS_SECONDS + PREFILL_SECONDS * self.count(step)
        for name in step.finished_req_ids:
            self._unread.pop(name, None)
            self._last.pop(name, None)
        for new in step.scheduled_new_reqs:
            self._unread[new.req_id] = len(new.prefill_token_ids) - new.num_computed_tokens
            self._last[new.req_id] = new.prefill_token_ids[-1]
        if step.num_scheduled_tokens:
            self._free_at = max(self._free_at, time.perf_counter()) + seconds
            self.counts["busy"] += seconds
        self._output = _Later(self._sample(step), self._free_at)
        self.counts["simulating"] += time.thread_time() - start
        return AsyncOutputFuture(self._output, True)

    def sample_tokens(self, grammar_output, non_block=False):
        return AsyncOutputFuture(self._output, True)

    def _sample(self, step):
        firsts, drawn, last = {}, [], self._last
        for name, _, position, seeds in getattr(step, "motes_wanted", ()):
            tokens = [self._model.after(last[name], hash((seed, position))) for seed in seeds]
            firsts[name] = tokens[0]
            drawn += tokens
        sampled = []
        for name, count in step.num_scheduled_tokens.items():
            self._unread[name] -= count
            if self._unread[name] <= 0:
                noise = random.getrandbits(60)
                last[name] = firsts[name] if firsts else self._model.after(last[name], noise)
            sampled.append([last[name]] if self._unread[name] <= 0 else [])
        ids = np.array(drawn * 2)[:, None]
        table = LogprobsLists(ids, np.full(ids.shape, -0.1), ids[:, 0]) if drawn else None
        names = list(step.num_scheduled_tokens)
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, logprobs=table)


class _Later(AsyncModelRunnerOutput):
    def __init__(self, output, ready_at):
        self._output, self._ready_at = output, ready_at

    def get_output(self):
        time.sleep(max(0, self._ready_at - time.perf_counter()))
        return self._output

    def get_kv_connector_output(self):
        return None


class _Lines:
    """A Markov chain over the ten places in a line. The first name of a place has 85%."""

    def __init__(self, tokenizer):
        def names(letters, space=" "):
            return [space + letters[0]] * 85 + [space + letter for letter in letters[1:]] * 5

        line = [names("abcd", ""), [" ="], names("efgh"), [" +"], names("ijkl"), [" *"]]
        line += [names("mnop"), [" -"], names("qrst"), ["\n"]]
        places = [[tokenizer.encode(text)[0] for text in place] for place in line]
        self._first = places[0]
        self._next = {token: new for old, new in itertools.pairwise(places) for token in old}
        self._next[places[-1][0]] = places[0] + [tokenizer.eos_token_id] * 11

    def after(self, token, noise):
        choices = self._next.get(token, self._first)
        return choices[(noise >> 16) % len(choices)]
