"""Applies the wrappers of --env-wrapper, and refuses those that would make a figure wrong."""

import gymnasium as gym

from kbrl_cli.envs.base_layer import BaseLayer, TopLayer, base_layer, layers
from kbrl_cli.envs.imports import blame, import_object
from kbrl_cli.errors import UserError
from kbrl_cli.literals import split_call

ATARI_SET_UP = (
    "kbrl's Atari games already have four frames a step, no-op starts and a cut at each lost life, "
    "and `--obs pixels` gives the usual stack of grey frames"
)


def wrap(base: BaseLayer, wrappers: list[str]) -> gym.Env:
    """`base` inside each wrapper in turn. One is written as `module:Name`, with or without arguments."""
    env: gym.Env = base
    for text in wrappers:
        target, args, kwargs = split_call(text)
        # RL Zoo writes a wrapper as package.Class.
        wrapper = import_object(target if ":" in target else ":".join(target.rsplit(".", 1)))
        with blame(f"cannot apply the wrapper {text}"):
            env = wrapper(env, *args, **kwargs)
        if not isinstance(env, gym.Env):
            raise UserError(f"the wrapper {text} must return an environment, not {type(env).__name__}")
    return TopLayer(env, base) if wrappers else env


def refuse_normalised_returns(env: gym.Env, name: str) -> None:
    """What a factory returns counts as the environment, but these rewards have no fixed scale at all."""
    base = base_layer(env)
    if base and any(isinstance(layer, gym.wrappers.NormalizeReward) for layer in layers(base)):
        raise UserError(
            f"{name} includes NormalizeReward, so its returns would mean nothing: take that out, and give "
            "it with --env-wrapper, beneath which returns are measured"
        )


def refuse_second_atari_set_up(env: gym.Env) -> None:
    """Tries a no-op, like those that start every game, and a reset on an Atari game that was just reset."""
    base = base_layer(env)
    if base is None or not isinstance(env.action_space, gym.spaces.Discrete):
        return
    before = base.steps
    with blame("a wrapper failed"):
        env.step(env.action_space.start)
        repeats, resets = base.steps - before, base.resets
        env.reset(seed=0)
    if repeats > 1:
        raise UserError(f"a wrapper repeats each action {repeats} times")
    if base.resets == resets:
        raise UserError(
            "a wrapper starts an episode without a new game, so scores would be of parts of games"
        )
