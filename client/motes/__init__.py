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
    from motes.selection.ballot import Candidate as Candidate
    from motes.selection.budget import share_budget as share_budget
    from motes.selection.calibration import Calibration as Calibration
    from motes.selection.choice import select as select

# Loaded on first use, so that the command line starts without numpy, pydantic and httpx.
_MODULE_OF = {
    "AsyncClient": "client",
    "Calibration": "selection.calibration",
    "Candidate": "selection.ballot",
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
    "select": "selection.choice",
    "share_budget": "selection.budget",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'motes' has no attribute {name!r}")
    return getattr(importlib.import_module(f"motes.{_MODULE_OF[name]}"), name)
