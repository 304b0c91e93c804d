"""A run's whole state in one file of arrays and JSON, which is read without unpickling."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError

CHECKPOINT = "checkpoint.npz"
END_STATE = "state.npz"  # what a finished run keeps, in order to go on

_SAMPLES, _SAMPLE_BYTES = 8, 2**16


def write_state(path: Path, state: dict[str, Any], compress: bool = False) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = value
        return {"array": name}

    text = json.dumps(state, default=set_aside)
    arrays["state"] = np.frombuffer(text.encode(), np.uint8)
    # As np.savez_compressed does, whose level of compression takes several times as long.
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def compressed_size(array: np.ndarray) -> int:
    """An estimate, in bytes, from a few stretches of the array."""
    content = array.reshape(-1).view(np.uint8)
    starts = range(0, len(content), max(_SAMPLE_BYTES, len(content) // _SAMPLES))
    sample = b"".join(content[start : start + _SAMPLE_BYTES].tobytes() for start in starts)
    return len(content) * len(zlib.compress(sample, 1)) // max(len(sample), 1)


def read_state(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return json.loads(
                file["state"].tobytes(),
                object_hook=lambda part: file[part["array"]] if "array" in part else part,
            )
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({cause}): remove it to go on without what it held")
