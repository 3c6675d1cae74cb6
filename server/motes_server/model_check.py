"""Finds a wrong model name before an engine spends a minute on starting."""

import os
from pathlib import Path

from motes.errors import InputError


def check_model(model: str, revision: str | None = None) -> None:
    import huggingface_hub

    if "://" in model or Path(model).exists() or os.environ.get("VLLM_USE_MODELSCOPE"):
        return
    try:
        huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        raise InputError(
            f"{model} is neither a folder nor a model within reach on the Hugging Face hub: "
            "check the name, the network and, for a gated model, HF_TOKEN"
        ) from error
