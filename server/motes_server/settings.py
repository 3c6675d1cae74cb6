"""What the operator chooses."""

from dataclasses import dataclass

SETTINGS_VARIABLE = "MOTES_SETTINGS"
"""Carries the settings, as JSON, into the processes that vLLM starts."""


@dataclass(frozen=True)
class Settings:
    max_particles: int = 1024
    """Also the most samples, continuations and choices in one request."""
    max_body_bytes: int = 8 * 2**20
    sandbox_urls: tuple[str, ...] = ()
