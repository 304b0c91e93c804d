"""A run's whole state in one file of arrays and JSON, which is read without unpickling."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError

CHECKPOINT = "checkpoint.npz"


def write_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = value
        return {"array": name}

    text = json.dumps(state, default=set_aside)
    with atomic_write(folder / CHECKPOINT) as file:
        np.savez(file, state=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as file:
            return json.loads(
                file["state"].tobytes(),
                object_hook=lambda part: file[part["array"]] if "array" in part else part,
            )
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise damaged(folder, error) from None


def damaged(folder: Path, cause: Exception) -> UserError:
    return UserError(f"{folder / CHECKPOINT} is damaged ({cause}): remove it to start this run again")
