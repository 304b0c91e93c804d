"""An environment's own legal moves: an `action_masks()` method, or `obs["action_mask"]`."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.errors import UserError

MaskReader = Callable[[Any], np.ndarray]
_KEY = "action_mask"


def mask_reader(env: gym.Env) -> MaskReader | None:
    """A function from the latest observation to one boolean for each action, or None if there is no mask.

    With components there is one for each value of each in turn, as sb3-contrib's MaskablePPO has them.
    Call this before `reset`: a mask that a wrapper hides is recorded from then on.
    """
    if not (count := _mask_size(env.action_space)) or (read := _reader(env)) is None:
        return None
    each = "action" if isinstance(env.action_space, spaces.Discrete) else "value of each component"

    def checked(obs: Any) -> np.ndarray:
        mask = _joined(read(obs))
        if mask.size != count or mask.dtype.kind not in "biuf" or (mask != mask.astype(bool)).any():
            raise UserError(
                f"the environment's action mask must be {count} booleans, one for each {each}, and is "
                f"{mask.tolist()!r:.80}. If it does not hold the legal moves, give --allowed none"
            )
        return mask.astype(bool).ravel()

    return checked


def _mask_size(space: spaces.Space) -> int:
    """0 for actions that have a Box, whose levels the environment knows nothing of."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        sizes = list(map(_mask_size, space.values() if isinstance(space, spaces.Dict) else space))
        return sum(sizes) * all(sizes)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return 2 * spaces.flatdim(space) if isinstance(space, spaces.MultiBinary) else 0


def _joined(mask: Any) -> np.ndarray:
    """One array, where each component has a mask of its own."""
    if isinstance(mask, tuple | list) and mask and isinstance(mask[0], tuple | list | np.ndarray):
        return np.concatenate([_joined(part).ravel() for part in mask])
    return np.asarray(mask)


class _MaskRecorder(gym.ObservationWrapper):
    """Goes beneath a wrapper that hides or alters the mask in the observation, and keeps the latest."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._read = _reader(env)
        self._latest: dict[str, np.ndarray] | None = None

    def observation(self, observation: Any) -> Any:
        self._latest = {_KEY: _joined(observation[_KEY]).copy()}
        return observation

    def read(self, _obs: Any) -> np.ndarray:
        if self._read is None or self._latest is None:
            raise UserError("a wrapper hides the action mask, which is known only after the next reset")
        return self._read(self._latest)


def _reader(env: gym.Env) -> MaskReader | None:
    """The mask of the outermost layer that has one of its own."""
    if callable(method := getattr(env, "action_masks", None)):
        return lambda _obs: method()
    if isinstance(env, _MaskRecorder):
        return env.read
    shown = _mask_space(env)
    if not isinstance(env, gym.Wrapper):
        return None if shown is None else itemgetter(_KEY)
    beneath = _mask_space(env.env)
    if shown is not None and (beneath is None or _rewrites_both(env)):
        return itemgetter(_KEY)
    if beneath is not None and shown != beneath and not isinstance(env.env, _MaskRecorder):
        env.env = _MaskRecorder(env.env)
    inner = _reader(env.env)
    return inner and _through(env, inner)


def _through(wrapper: gym.Wrapper, inner: MaskReader) -> MaskReader:
    """The mask from beneath `wrapper`, in terms of the wrapper's own actions."""
    ours, theirs = wrapper.action_space, wrapper.env.action_space
    # StickyAction draws at random, and gives no action another meaning.
    if (
        isinstance(wrapper, gym.ActionWrapper)
        and not isinstance(wrapper, gym.wrappers.StickyAction)
        and isinstance(ours, spaces.Discrete)
        and isinstance(theirs, spaces.Discrete)
    ):
        ids = range(int(ours.start), int(ours.start + ours.n))
        return lambda obs: np.ravel(inner(obs))[[wrapper.action(id_) - theirs.start for id_ in ids]]
    if ours == theirs:
        return inner

    def refuse(_obs: Any) -> np.ndarray:
        raise UserError(
            f"{type(wrapper).__name__} changes the actions, so the action mask beneath it does not fit them: "
            "give it an action_masks() method, or give --allowed none"
        )

    return refuse


def _mask_space(env: gym.Env) -> spaces.Space | None:
    space = env.observation_space
    return space.spaces.get(_KEY) if isinstance(space, spaces.Dict) else None


def _rewrites_both(wrapper: gym.Wrapper) -> bool:
    """Whether it has both other actions and another mask than what it wraps."""
    return wrapper.action_space != wrapper.env.action_space and _mask_space(wrapper) != _mask_space(
        wrapper.env
    )
