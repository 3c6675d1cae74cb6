"""Read a JSON Lines file, plain or gzipped, into typed rows."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from motes.errors import InputError

Row = TypeVar("Row", bound=BaseModel)


def read_rows(path: Path, kind: type[Row]) -> Iterator[tuple[str, Row]]:
    """Each row with its place, `file, line n`, for messages."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                place = f"{path}, line {number}"
                if line.strip():
                    yield place, kind.model_validate_json(line)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in ("json_invalid", "model_type") and not fault["loc"]:
            raise InputError(f"{place}: expected one whole JSON object on each line") from None
        field = ".".join(map(str, fault["loc"]))
        raise InputError(f"{place}: {field}: {fault['msg']}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
