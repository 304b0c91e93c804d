"""An environment's spaces as JSON, so that an agent can be loaded without the environment's code."""

from decimal import Decimal
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json
from kbrl_cli.runs.folder import write_json

SPACES = "spaces.json"


def write_spaces(folder: Path, env: gym.Env) -> None:
    write_json(
        folder / SPACES,
        {"observation": _describe(env.observation_space), "action": _describe(env.action_space)},
    )


def read_spaces(folder: Path) -> tuple[spaces.Space, spaces.Space]:
    """The observation space and the action space."""
    saved = read_json(folder / SPACES)
    try:
        return _build(saved["observation"]), _build(saved["action"])
    except (KeyError, ValueError, TypeError, AssertionError, ArithmeticError) as error:
        raise UserError(f"{folder / SPACES} is damaged: {error}") from None


def _describe(space: spaces.Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            low, high = (_bound(bound) for bound in (space.low, space.high))
            return {"kind": "box", "shape": space.shape, "dtype": str(space.dtype), "low": low, "high": high}
        case spaces.Discrete():
            return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            values = {"n": space.nvec.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}
            return {"kind": "multi-discrete"} | values
        case spaces.MultiBinary():
            return {"kind": "multi-binary", "shape": space.shape}
        case spaces.Dict():
            return {"kind": "dict", "parts": [[key, _describe(part)] for key, part in space.spaces.items()]}
        case spaces.OneOf():
            return {"kind": "one-of", "parts": [_describe(part) for part in space.spaces]}
        case spaces.Tuple():
            return {"kind": "tuple", "parts": [_describe(part) for part in space.spaces]}
    return {"kind": "unseen"}  # text, or a part that --obs-keys leaves out


def _bound(bound: np.ndarray) -> Any:
    """One number where all are alike. They are written as text, since JSON has no infinity."""
    numbers = bound.flat[0] if np.unique(bound).size == 1 else bound
    return (numbers if bound.dtype.kind in "iu" else numbers.astype(float)).astype(str).tolist()


def _read_bound(written: Any, shape: list[int], dtype: np.dtype) -> np.ndarray:
    texts = np.array(written, str)
    if dtype.kind not in "iu":
        return np.full(shape, texts.astype(float), dtype)
    # Format 1 wrote integers as floats, which round the largest ones to beyond their type.
    limits = np.iinfo(dtype)
    numbers = [max(limits.min, min(int(Decimal(text)), limits.max)) for text in texts.ravel().tolist()]
    return np.full(shape, np.array(numbers, dtype).reshape(texts.shape))


def _build(saved: dict[str, Any]) -> spaces.Space:
    match saved["kind"]:
        case "box":
            dtype = np.dtype(saved["dtype"])
            low, high = (_read_bound(saved[end], saved["shape"], dtype) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=dtype.type)
        case "discrete":
            return spaces.Discrete(saved["n"], start=saved["start"])
        case "multi-discrete":
            return spaces.MultiDiscrete(saved["n"], saved.get("dtype", "int64"), start=saved["start"])
        case "multi-binary":
            return spaces.MultiBinary(saved["shape"])
        case "dict":
            return spaces.Dict([(key, _build(part)) for key, part in saved["parts"]])
        case "one-of":
            return spaces.OneOf(list(map(_build, saved["parts"])))
        case "tuple":
            return spaces.Tuple(map(_build, saved["parts"]))
    return spaces.Text(1)
