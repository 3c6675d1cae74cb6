"""Sequential Monte Carlo and confidence-select for language models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from motes.blocking import Client as Client
    from motes.client import AsyncClient as AsyncClient
    from motes.errors import FieldError as FieldError
    from motes.errors import InputError as InputError
    from motes.errors import MotesError as MotesError
    from motes.errors import PotentialError as PotentialError
    from motes.errors import ServerError as ServerError
    from motes.potentials import Potential as Potential
    from motes.potentials import Product as Product
    from motes.python_potentials import PythonRuns as PythonRuns
    from motes.python_potentials import PythonSyntax as PythonSyntax
    from motes.regex_potential import Regex as Regex

# Loaded on first use, so that the command line starts without numpy, pydantic and httpx.
_MODULE_OF = {
    "AsyncClient": "client",
    "Client": "blocking",
    "FieldError": "errors",
    "InputError": "errors",
    "MotesError": "errors",
    "Potential": "potentials",
    "PotentialError": "errors",
    "Product": "potentials",
    "PythonRuns": "python_potentials",
    "PythonSyntax": "python_potentials",
    "Regex": "regex_potential",
    "ServerError": "errors",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'motes' has no attribute {name!r}")
    return getattr(importlib.import_module(f"motes.{_MODULE_OF[name]}"), name)
