"""The endpoint plug-in that adds our routes to `vllm serve`."""

import os
from argparse import Namespace
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State

from motes_server import routes
from motes_server.served_model import ServedModel
from motes_server.settings import SETTINGS_VARIABLE, Settings
from motes_server.vllm.engine import VllmEngine


class MotesPlugin:
    name = "motes"
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self.settings = Settings.model_validate_json(os.environ.get(SETTINGS_VARIABLE, "{}"))

    def attach_router(self, app: FastAPI) -> None:
        routes.attach(app, self.settings)

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        state.motes = ServedModel(
            await VllmEngine.start(engine_client, self.settings), self.settings
        )
