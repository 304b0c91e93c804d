"""From RL Zoo's keys for an environment, in a preset or in --hyperparams, to kbrl's options."""

import shlex
from typing import Any, NamedTuple

from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.envs.known_wrappers import FRAME_STACK, dotted_name, is_known_wrapper
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.literals import join_call, literal, split_call, table

ENV_KEYS = ("policy", "env_wrapper", "vec_env_wrapper", "frame_stack", "env_kwargs")
_POLICIES = ("MlpPolicy", "MultiInputPolicy", "CnnPolicy")
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
_VEC_FRAME_STACK = "stable_baselines3.common.vec_env.VecFrameStack"
# AtariWrapper's arguments: those that are the game's here, and those that kbrl's games fix.
_GAME_ARGUMENTS = {"noop_max": "noop_max", "action_repeat_probability": "repeat_action_probability"}
_FIXED_ARGUMENTS = {"frame_skip": 4, "screen_size": 84, "terminal_on_life_loss": True}
_ATARI_STACK = 4


class EnvSetUp(NamedTuple):
    options: dict[str, Any]
    """`obs`, `env_wrapper` and `env_kwargs`, with the user's own flags in them."""
    hyperparams: dict[str, Any]
    """What a wrapper stands for among the learner's settings."""
    policy: str | None


def read_keys(keys: dict[str, Any]) -> dict[str, Any]:
    """`keys`, checked, with wrappers as the texts of --env-wrapper."""
    keys = dict(keys)
    for text in _wrappers(keys.pop("vec_env_wrapper", None), "vec_env_wrapper"):
        _, args, kwargs = split_call(text)
        if dotted_name(text) != _VEC_FRAME_STACK or args or kwargs.keys() != {"n_stack"}:
            raise UserError(f"`vec_env_wrapper` may only be VecFrameStack with its n_stack, not {text}")
        if "frame_stack" in keys:
            raise UserError("VecFrameStack and `frame_stack` both stack observations: keep one")
        keys["frame_stack"] = kwargs["n_stack"]
    if "env_wrapper" in keys:
        keys["env_wrapper"] = _wrappers(keys["env_wrapper"], "env_wrapper")
    if "env_kwargs" in keys:
        # Through its text, since YAML has values, such as dates, that a run's folder cannot hold.
        keys["env_kwargs"] = literal(repr(table(keys["env_kwargs"], "env_kwargs")))
    if (stack := keys.get("frame_stack")) is not None and (type(stack) is not int or not 1 <= stack <= 1000):
        raise UserError(f"`frame_stack` should be a whole number from 1 to 1000, not {stack!r}")
    if "policy" in keys and keys["policy"] not in _POLICIES:
        raise unknown("policy", str(keys["policy"]), _POLICIES)
    return keys


def set_up(preset: dict[str, Any], given: dict[str, Any], flags: dict[str, Any]) -> EnvSetUp:
    """What the keys of a `preset`, those `given` in --hyperparams and the `flags` come to. The later win."""
    keys = preset | given
    options = {name: flags.get(name, keys.get(name)) for name in ("obs", "env_wrapper")}
    stack, policy = keys.get("frame_stack") or 1, keys.get("policy")
    hyperparams: dict[str, Any] = {}
    wrappers = list(keys.get("env_wrapper", []))
    env_kwargs = preset.get("env_kwargs", {}) | given.get("env_kwargs", {})

    has_atari_wrapper = bool(wrappers) and dotted_name(wrappers[0]) == _ATARI_WRAPPER
    if has_atari_wrapper:
        if not is_atari(str(flags.get("env")).removeprefix("ale_py:")):
            raise UserError(f"AtariWrapper is for Atari games, and {flags.get('env')} is not one")
        game, hyperparams = _atari_arguments(wrappers.pop(0))
        env_kwargs = game | env_kwargs
        options["obs"] = options["obs"] or "pixels"
    if str(options["obs"]).lower() == "pixels":
        if stack != _ATARI_STACK and (has_atari_wrapper or "frame_stack" in keys):
            raise UserError(f"kbrl's Atari images come in fours: `frame_stack` must be 4, not {stack}")
        stack = 1
    elif has_atari_wrapper:  # --obs takes the place of the preset's images
        stack, policy = given.get("frame_stack") or 1, given.get("policy")

    if "env_wrapper" in flags:
        wrappers = _named_again(_wrappers(flags["env_wrapper"], "env_wrapper"), wrappers)
    elif "env_wrapper" not in given and not all(map(is_known_wrapper, wrappers)):
        raise UserError(
            "the preset names a wrapper that kbrl imports only when you name it. "
            f"If you trust it, add: --env-wrapper {shlex.join(wrappers)}"
        )
    if stack > 1 and FRAME_STACK not in map(dotted_name, wrappers):
        wrappers.append(join_call(FRAME_STACK, [], {"n_stack": stack}))
    if env_kwargs:
        options["env_kwargs"] = env_kwargs | table(flags.get("env_kwargs"), "env_kwargs")
    return EnvSetUp(options | {"env_wrapper": wrappers}, hyperparams, policy)


def check_policy(policy: str | None, sees_images: bool) -> None:
    """kbrl picks the network by the observation, so a `policy` can only agree with it."""
    if policy in (None, "MultiInputPolicy") or (policy == "CnnPolicy") == sees_images:
        return
    kind, fitting = ("an image", "CnnPolicy") if sees_images else ("not an image", "MlpPolicy")
    raise UserError(
        f"`policy` is {policy}, and the observation is {kind}, for which kbrl has only {fitting}: "
        f"add --hyperparams policy:{fitting}, or change the observation"
    )


def _wrappers(value: Any, key: str) -> list[str]:
    """One wrapper or a list. Each is a name, or a name with a table of keyword arguments."""
    texts = []
    for item in value if isinstance(value, list | tuple) else [value]:
        match list(item.items()) if isinstance(item, dict) else item:
            case None | "none":
                pass
            case str():
                texts.append(item)
            case [(str(name), dict() | None as kwargs)]:
                texts.append(join_call(name, [], kwargs or {}))
            case _:
                raise UserError(
                    f"`{key}` takes names, each perhaps with its keyword arguments indented beneath it, "
                    f"not {item!r}"
                )
    return texts


def _named_again(named: list[str], own: list[str]) -> list[str]:
    """A wrapper that is named without arguments keeps the preset's."""
    by_name = {dotted_name(text): text for text in own}
    return [by_name.get(text.replace(":", "."), text) for text in named]


def _atari_arguments(wrapper: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """AtariWrapper's arguments as the game's, and as the learner's."""
    _, args, kwargs = split_call(wrapper)
    if args:
        raise UserError(f"give AtariWrapper's arguments by name, not as in {wrapper}")
    for name, value in kwargs.items():
        if name not in (known := (*_GAME_ARGUMENTS, *_FIXED_ARGUMENTS, "clip_reward")):
            raise unknown("AtariWrapper argument", name, known)
        if value != (fixed := _FIXED_ARGUMENTS.get(name, value)):
            raise UserError(f"in kbrl's Atari games AtariWrapper's `{name}` is always {fixed}, not {value!r}")
    game = {ours: kwargs[theirs] for theirs, ours in _GAME_ARGUMENTS.items() if theirs in kwargs}
    return game, {"clip_rewards": kwargs.get("clip_reward", True)}
