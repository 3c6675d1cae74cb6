"""Makes the worker return the logprobs that importance weights need, for our requests alone.

vLLM returns raw logprobs, which are not those of a tempered or truncated sample. Here a sampled
token gets two: under the distribution it was drawn from, and at a reference temperature. Prompt
logprobs are taken at that temperature too. vLLM's own routes keep their raw ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from motes_server.vllm.options import options_of


def _logprobs(logits: Any, tokens: Any) -> Any:
    return torch.log_softmax(logits, dim=-1, dtype=torch.float32).gather(-1, tokens)


class _Sampler:
    """Goes in front of the sampler's class, on GPU and CPU alike."""

    reference_temperatures: Any
    """By request slot, and 0 for a request that wants vLLM's own logprobs."""

    def add_request(self, slot: int, params: Any) -> None:
        options = options_of(params) if params.logprobs == 1 else None
        self.reference_temperatures[slot] = options.reference_temperature if options else 0
        super().add_request(slot, params)  # type: ignore[misc]

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        # Our requests all have seeds. That rules out the fused samplers, which hide truncation.
        sampled, self._processed_logits = super().sample(*args, **kwargs)  # type: ignore[misc]
        return sampled, self._processed_logits

    def __call__(self, logits: Any, batch: Any) -> Any:
        output = super().__call__(logits, batch)  # type: ignore[misc]
        processed, self._processed_logits = self._processed_logits, None
        temperatures = self.reference_temperatures[batch.idx_mapping_np]
        if temperatures.any():
            scale = torch.from_numpy(temperatures).to(logits.device, non_blocking=True)[:, None]
            ours, tokens = scale > 0, output.sampled_token_ids.long()
            columns = output.logprobs_tensors.logprobs
            reference = columns[:, :1]  # vLLM's own is the one at temperature 1.
            if not np.isin(temperatures, (0, 1)).all():
                reference = _logprobs(logits.float() / torch.where(ours, scale, 1), tokens)
            pair = torch.cat([_logprobs(processed, tokens), reference], dim=1)
            columns[:, :2] = torch.where(ours, pair, columns[:, :2])
        return output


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
            by_row = np.repeat(
                temperatures, np.diff(batch.query_start_loc_np[: batch.num_reqs + 1])
            )
            scale = torch.from_numpy(by_row[rows_done : rows_done + len(rows)]).to(rows.device)
            rows_done += len(rows)
            return compute_logits(rows).float() / scale[:, None]

        chosen = compute_logits if (temperatures == 1).all() else tempered_logits
        return super().compute_prompt_logprobs(chosen, hidden_states, batch, *rest)  # type: ignore[misc]


def _put_in_front(mixin: type, instance: Any) -> None:
    instance.__class__ = type(type(instance).__name__, (mixin, type(instance)), {})


class LogprobsExtension:
    """vLLM mixes this into its worker class."""

    model_runner: Any

    def install_motes_logprobs(self) -> None:
        runner = self.model_runner
        # Only the last pipeline stage samples, and each API process asks for this once.
        if runner.sampler is None or isinstance(runner.sampler, _Sampler):
            return
        _put_in_front(_Sampler, runner.sampler)
        runner.sampler.reference_temperatures = np.zeros(runner.max_num_reqs, np.float32)
        _put_in_front(_PromptLogprobs, runner.prompt_logprobs_worker)
        runner.prompt_logprobs_worker.temperatures = np.ones(runner.max_num_reqs, np.float32)
