"""The HTTP API. It joins vLLM's app or the embedded engine's."""

import importlib.metadata
import os
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Request

from motes.client import KEY_VARIABLE
from motes.errors import FieldError
from motes.potential_specs import build_potential
from motes.service.access import RequireKey
from motes.service.json_route import JsonRoute, limited_body
from motes.smc import Run
from motes.wire.base import AdapterReply, ErrorReply, Health
from motes.wire.sample import SampleReply, SampleRequest
from motes.wire.score import ScoreReply, ScoreRequest
from motes.wire.smc import SmcEvent, SmcReply, SmcRequest
from motes.wire.step import StepReply, StepRequest
from motes_server import examples, sampling, scoring
from motes_server.adapters import MAX_UPLOAD_BYTES
from motes_server.engine import Engine
from motes_server.served_model import ServedModel
from motes_server.settings import Settings
from motes_server.stepping import EngineStepper

VERSION = importlib.metadata.version("motes")

router = APIRouter(
    route_class=JsonRoute,
    tags=["motes"],
    responses={
        "4XX": {"model": ErrorReply, "description": "The request is wrong."},
        503: {"model": ErrorReply, "description": "The engine or the sandbox is down."},
    },
)


def attach(app: FastAPI, settings: Settings) -> None:
    """Adds the routes. They need `app.state.motes`, a ServedModel, by the first request."""
    app.include_router(router)
    app.state.max_body_bytes = settings.max_body_bytes
    if key := os.environ.get(KEY_VARIABLE):
        app.add_middleware(RequireKey, key=key)


def standalone_app(engine: Engine, settings: Settings) -> FastAPI:
    app = FastAPI(title="motes", version=VERSION)
    attach(app, settings)
    app.state.motes = ServedModel(engine, settings)
    return app


def _model(request: Request) -> ServedModel:
    model: ServedModel = request.app.state.motes
    return model


@router.get("/health")
async def health(request: Request) -> Health:
    """Says what is served, or answers 503 if the engine has died."""
    model = _model(request)
    await model.engine.check_health()
    return Health(
        version=VERSION,
        engine=model.engine.name,
        engine_version=model.engine.version,
        model=model.engine.model,
        adapters=model.adapters.names(),
        context_length=model.engine.context_length,
    )


@router.post("/sample")
async def sample(
    body: Annotated[SampleRequest, Body(openapi_examples=examples.SAMPLE)], request: Request
) -> SampleReply:
    """Draws `n` independent samples."""
    return await sampling.sample(_model(request), body)


@router.post("/step")
async def step(
    body: Annotated[StepRequest, Body(openapi_examples=examples.STEP)], request: Request
) -> StepReply:
    """Extends each particle by one step, for an SMC loop that runs in the client."""
    return await EngineStepper(_model(request)).step(body)


@router.post("/smc", response_model=SmcReply)
async def smc(
    body: Annotated[SmcRequest, Body(openapi_examples=examples.SMC)], request: Request
) -> Any:
    """Runs Sequential Monte Carlo towards p(x)·φ(x), where φ is the potential."""
    model = _model(request)
    model.check_count("particles", body.particles)
    sampling.check_smc(model, body)
    stepper = EngineStepper(model)
    await stepper.prepare(body)  # A stream could no longer refuse with a status.
    run = Run(stepper, body, build_potential(body.potential, model.sandbox))

    async def events() -> AsyncGenerator[SmcEvent]:
        async for event in run.events():
            if event.result is not None:
                event = SmcEvent(result=await sampling.finish_smc(model, body, event.result))
            yield event

    return events() if body.stream else await sampling.finish_smc(model, body, await run.result())


@router.post("/score")
async def score(
    body: Annotated[ScoreRequest, Body(openapi_examples=examples.SCORE)], request: Request
) -> ScoreReply:
    """Gives the exact log probability of each continuation or choice."""
    return await scoring.score(_model(request), body)


@router.post("/adapters")
async def upload_adapter(request: Request) -> AdapterReply:
    """Takes a LoRA adapter: its config as one line of JSON, then its safetensors file."""
    model = _model(request)
    if not model.settings.allow_uploads:
        raise FieldError("body", "this server was started without --allow-uploads", status=403)
    return AdapterReply(name=await model.adapters.upload(limited_body(request, MAX_UPLOAD_BYTES)))
