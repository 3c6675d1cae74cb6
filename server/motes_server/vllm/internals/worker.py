"""Makes the worker return the logprobs that importance weights need, for our requests alone.

vLLM returns raw logprobs, which are not those of a tempered or truncated sample. Here a sampled
token gets two: under the distribution it was drawn from, and at a reference temperature. Prompt
logprobs are taken at that temperature too. vLLM's own routes keep their raw ones.

The worker also draws for riders (see `sharing`), and appends a row of logprobs for each.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from motes_server.vllm.options import options_of

_RIDERS_AT_ONCE = 256  # Each takes a copy of its leader's logits.


def _on(like: Any, array: Any) -> Any:
    return torch.from_numpy(array).to(like.device, non_blocking=True)


class _Sampler:
    """Goes in front of the sampler's class, on GPU and CPU alike."""

    temperatures: Any
    """By request slot: the request's own, and its reference, which is 0 if it is not ours."""
    riders: Sequence[tuple[str, str, int]] = ()
    gumbel_sample: Callable[..., Any]
    use_fp64_gumbel: bool

    def add_request(self, slot: int, params: Any) -> None:
        options = options_of(params) if params.logprobs == 1 else None
        self.temperatures[slot] = (
            params.temperature,
            options.reference_temperature if options else 0,
        )
        super().add_request(slot, params)  # type: ignore[misc]

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        # Our requests all have seeds. That rules out the fused samplers, which hide truncation.
        sampled, self._processed_logits = super().sample(*args, **kwargs)  # type: ignore[misc]
        return sampled, self._processed_logits

    def __call__(self, logits: Any, batch: Any) -> Any:
        output = super().__call__(logits, batch)  # type: ignore[misc]
        processed, self._processed_logits = self._processed_logits, None
        riders, self.riders = self.riders, ()
        own, reference = self.temperatures[batch.idx_mapping_np].T.copy()
        if not reference.any():
            return output

        rows, tokens = np.arange(len(own)), output.sampled_token_ids[:, 0].long()
        table = output.logprobs_tensors
        if riders:
            leaders, drawn = self._draw_for(riders, processed, batch, own)
            rows, tokens = np.append(rows, leaders), torch.cat([tokens, drawn.long()])
            table = type(table)(*(column[_on(logits, rows)] for column in table[:3]))
            table.logprob_token_ids[:, 0] = tokens
        scale, index = _on(logits, reference)[:, None], _on(logits, rows)
        tempered = logits / torch.where(scale > 0, scale, 1)
        pair = [
            each.log_softmax(-1, dtype=torch.float32)[index, tokens]
            for each in (processed, tempered)
        ]
        columns = table.logprobs[:, :2]
        columns[:] = torch.where(scale[index] > 0, torch.stack(pair, dim=1), columns)
        output.logprobs_tensors = table
        return output

    def _draw_for(
        self, riders: Sequence[tuple[str, str, int]], processed: Any, batch: Any, temperatures: Any
    ) -> tuple[Any, Any]:
        """Each rider's leader, as a row, and its token. The noise depends on seed and position."""
        row_of = {name: row for row, name in enumerate(batch.req_ids)}
        leaders = np.array([row_of[leader] for leader, _, _ in riders])
        seeds = _on(processed, np.array([seed for _, _, seed in riders], dtype=np.int64))
        temperatures, rows = _on(processed, temperatures[leaders]), _on(processed, leaders)
        positions = batch.positions[batch.logits_indices]
        tokens = [
            self.gumbel_sample(
                processed[rows[some]],
                some,
                temperatures,
                seeds,
                positions[rows[some]],
                apply_temperature=False,
                is_drafting=False,
                use_fp64=self.use_fp64_gumbel,
            )
            for some in torch.arange(len(riders), device=processed.device).split(_RIDERS_AT_ONCE)
        ]
        return leaders, torch.cat(tokens)


class _PromptLogprobs:
    """Goes in front of the class that computes prompt logprobs."""

    temperatures: Any

    def add_request(self, request_id: str, slot: int, params: Any) -> None:
        options = options_of(params) if params.prompt_logprobs is not None else None
        self.temperatures[slot] = options.reference_temperature if options else 1
        super().add_request(request_id, slot, params)  # type: ignore[misc]

    def compute_prompt_logprobs(
        self, compute_logits: Callable[[Any], Any], hidden_states: Any, batch: Any, *rest: Any
    ) -> Any:
        temperatures = self.temperatures[batch.idx_mapping_np]
        rows_done = 0

        def tempered_logits(rows: Any) -> Any:
            # vLLM passes all the batch's rows, in order, a chunk at a time.
            nonlocal rows_done
            lengths = np.diff(batch.query_start_loc_np[: batch.num_reqs + 1])
            scale = np.repeat(temperatures, lengths)[rows_done : rows_done + len(rows), None]
            rows_done += len(rows)
            return compute_logits(rows) / _on(rows, scale)

        chosen = compute_logits if (temperatures == 1).all() else tempered_logits
        return super().compute_prompt_logprobs(chosen, hidden_states, batch, *rest)  # type: ignore[misc]


def _put_in_front(mixin: type, instance: Any) -> None:
    instance.__class__ = type(type(instance).__name__, (mixin, type(instance)), {})


class LogprobsExtension:
    """vLLM mixes this into its worker class."""

    model_runner: Any

    def install_motes_logprobs(self) -> None:
        runner = self.model_runner
        sampler, execute_model = runner.sampler, runner.execute_model
        if runner.device.type == "cpu":
            from motes_server.vllm.internals import cpu_lora

            cpu_lora.install()
        # Only the last pipeline stage samples, and each API process asks for this once.
        if sampler is None or isinstance(sampler, _Sampler):
            return
        # The very function that the sampler draws with, which differs by device.
        home = next(kind for kind in reversed(type(sampler).__mro__) if "sample" in vars(kind))
        sampler.gumbel_sample = importlib.import_module(home.__module__).gumbel_sample
        sampler.temperatures = np.zeros((runner.max_num_reqs, 2), np.float32)
        _put_in_front(_Sampler, sampler)
        runner.prompt_logprobs_worker.temperatures = np.ones(runner.max_num_reqs, np.float32)
        _put_in_front(_PromptLogprobs, runner.prompt_logprobs_worker)

        def execute_with_riders(step: Any, *args: Any, **kwargs: Any) -> Any:
            sampler.riders = getattr(step, "motes_riders", ())
            return execute_model(step, *args, **kwargs)

        runner.execute_model = execute_with_riders
