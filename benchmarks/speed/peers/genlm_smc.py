"""SMC with genlm-control. Reads a job as JSON, and prints what it spent.

Its vLLM back end needs a GPU, so this is its transformers one at its best: the prompt's KV is
cached, all cores compute, and particles step by token, which keeps their passes in one batch.
"""

import asyncio
import json
import sys
import time

import torch
from genlm.control import Potential, PromptedLLM, direct_token_sampler

from motes import PythonSyntax


def text_of(tokens):
    return b"".join(map(bytes, tokens)).decode(errors="replace")


class Syntax(Potential):
    def __init__(self, llm, stop):
        super().__init__(llm.vocab, tables=llm.token_maps.tables)
        self.stop = stop

    def answer(self, context):
        text = text_of(context)
        return min((text.partition(each)[0] for each in self.stop), key=len)

    async def prefix(self, context):
        return 0.0 if PythonSyntax().prefix(self.answer(context)) else -float("inf")

    async def complete(self, context):
        return 0.0 if PythonSyntax().complete(self.answer(context)) else -float("inf")


async def main(job):
    torch.set_num_threads(job["cores"])
    llm = PromptedLLM.from_name(
        job["model"],
        backend="hf",
        temperature=job["temperature"],
        hf_opts={"torch_dtype": torch.float32},
        timeout=0.002,
    )
    critic, spent = Syntax(llm, job["stop"]), {"prefilled": 0, "passes": 0}

    def count(_, inputs):
        spent["prefilled"] += inputs[0].numel()
        spent["passes"] += 1

    llm.model.model.get_input_embeddings().register_forward_pre_hook(count)
    start = time.perf_counter()
    for prompt in job["prompts"]:
        llm.set_prompt_from_str(prompt)
        llm.model.cache_kv(llm.prompt_ids)
        await direct_token_sampler(llm).smc(
            n_particles=job["particles"],
            ess_threshold=0.9,
            max_tokens=job["max_tokens"],
            critic=critic,
            resampling_method="systematic",
            terminate_when=lambda context: critic.answer(context) != text_of(context),
        )
        llm.model.clear_cache()
    print(json.dumps(spent | {"seconds": time.perf_counter() - start}))


asyncio.run(main(json.load(sys.stdin)))
