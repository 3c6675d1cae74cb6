"""Particle filtering with its-hub on stock vLLM. Reads a job as JSON, and prints what it spent."""

import asyncio
import json
import sys
import time

from its_hub import OpenAICompatibleLanguageModel, StepGeneration
from its_hub.api import AbstractProcessRewardModel, ChatMessage, GenerationUsage
from its_hub.core.algorithms.particle_gibbs import ParticleFiltering

from motes import PythonSyntax


class Step(str):
    tokens = 0


class Lines(StepGeneration):
    """its-hub's own steps know neither an end token nor a limit on tokens."""

    def __init__(self, job):
        super().__init__(job["max_tokens"], "\n", include_stop_str_in_output=True)
        self.job, self.sampled, self.ended = job, 0, set()

    async def aforward(self, lm, prompts, steps_so_far, **_):
        pairs = zip(prompts, steps_so_far, strict=True)
        return await asyncio.gather(*(self._step(lm, *pair) for pair in pairs))

    async def _step(self, lm, prompt, steps):
        left, usage = self.job["max_tokens"] - sum(step.tokens for step in steps), GenerationUsage()
        reply = await lm.agenerate_single(
            [ChatMessage(role="user", content=prompt + "".join(steps))],
            stop=["\n", *self.job["stop"]],
            max_completion_tokens=left,
            temperature=self.job["temperature"],
            include_stop_str_in_output=True,
            usage_accumulator=usage,
        )
        step = Step(reply["content"] or "")
        step.tokens = usage.completion_tokens
        self.sampled += step.tokens
        return step, step.tokens >= left or not step.endswith("\n")


class Syntax(AbstractProcessRewardModel):
    def score(self, prompt, texts):
        return [0.5 * PythonSyntax().prefix(text) for text in texts]

    async def ascore(self, prompt, texts):
        return self.score(prompt, texts)


async def main(job):
    lines = Lines(job)
    smc = ParticleFiltering(lines, Syntax(), resampling_method="systematic")
    at_once = asyncio.Semaphore(job["at_once"])

    async def run(prompt):
        async with at_once:
            await smc.ainfer(lm, prompt, job["particles"])

    async with OpenAICompatibleLanguageModel(f"{job['url']}/v1", "none", job["model"]) as lm:
        start = time.perf_counter()
        await asyncio.gather(*map(run, job["prompts"]))
        print(json.dumps({"sampled": lines.sampled, "seconds": time.perf_counter() - start}))


asyncio.run(main(json.load(sys.stdin)))
