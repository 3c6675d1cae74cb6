"""Independent samples."""

from motes.seeds import derive_seed, seed_or_random
from motes.wire.base import Usage
from motes.wire.sample import Sample, SampleReply, SampleRequest
from motes_server.engine import Branch
from motes_server.served_model import ServedModel
from motes_server.stopping import final_text, has_stopped


async def sample(model: ServedModel, request: SampleRequest) -> SampleReply:
    model.check_count("n", request.n)
    job = await model.job(request)
    seed, stop = seed_or_random(request.seed), job.decoding.stop
    branches = [Branch((), job.max_tokens, derive_seed(seed, slot)) for slot in range(request.n)]
    draws = await model.engine.generate(job.prompt, branches, job.decoding)
    samples = [
        Sample(
            text=final_text(model.vocabulary.join(drawn.token_ids), stop),
            token_ids=drawn.token_ids,
            logprobs=drawn.logprobs,
            finish_reason="stop"
            if has_stopped(model.vocabulary, stop, drawn.token_ids)
            else "length",
        )
        for drawn in draws
    ]
    usage = Usage(
        prompt_tokens=len(job.prompt),
        completion_tokens=sum(len(drawn.token_ids) for drawn in draws),
        computed_tokens=sum(drawn.computed_tokens for drawn in draws),
    )
    return SampleReply(samples=samples, usage=usage)
