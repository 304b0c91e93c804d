"""Taking and restoring the changing state of an object as plain data, with no pickling.

An object lists the attributes that change in `STATE`. Restoring fills an object that was built
with the same settings, so the data never says what to construct.
"""

from collections import deque
from random import Random
from typing import Any

import numpy as np


def snapshot(value: Any) -> Any:
    """`value` as nested dicts and lists of JSON values and arrays. Arrays are not copied."""
    if hasattr(value, "STATE"):
        return {name: snapshot(getattr(value, name)) for name in value.STATE}
    if hasattr(value, "detach"):  # a torch tensor, told without importing torch
        return value.detach().cpu().numpy()
    if isinstance(value, Random):
        return list(value.getstate()[1])
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, list | tuple | deque):
        return [snapshot(item) for item in value]
    return value


def restore(value: Any, data: Any) -> Any:
    """Give `value` the state in `data`, in place where others may hold it, and return it."""
    if hasattr(value, "STATE"):
        for name in value.STATE:
            setattr(value, name, restore(getattr(value, name), data[name]))
    elif hasattr(value, "detach"):
        value.copy_(value.new_tensor(data))
    elif isinstance(value, Random):
        value.setstate((Random.VERSION, tuple(data), None))
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = data
    elif isinstance(value, np.ndarray):
        value[...] = data
    elif isinstance(value, deque):
        value.clear()
        value.extend(data)
    elif isinstance(value, tuple):  # a fixed number of parts; a list is data of any length
        for part, part_data in zip(value, data, strict=True):
            restore(part, part_data)
    else:
        return data
    return value
