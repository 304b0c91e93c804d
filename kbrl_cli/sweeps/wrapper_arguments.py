"""Giving a wrapper the value of one of its arguments that a sweep varies."""

from typing import Any

from kbrl_cli.errors import UserError
from kbrl_cli.literals import join_call, split_call
from kbrl_cli.sweeps.experiment import WRAPPER_ARGUMENT


def with_wrapper_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with each `env_wrapper.KEY` or `env_wrapper.CLASS.KEY` written into its wrapper's text."""
    names = [name for name in options if name.startswith(WRAPPER_ARGUMENT)]
    if not names:
        return options
    wrappers = options.get("env_wrapper") or []
    calls = [split_call(str(text)) for text in (wrappers if isinstance(wrappers, list) else [wrappers])]
    for name in names:
        owner, _, key = name.removeprefix(WRAPPER_ARGUMENT).rpartition(".")
        named = [kwargs for target, _, kwargs in calls if owner in ("", _class_name(target))]
        fitting = [kwargs for kwargs in named if key in kwargs] or named
        if not fitting:
            raise UserError(f"`{name}` is varied, and --env-wrapper names no {owner or 'wrapper'}")
        if len(fitting) > 1:
            raise UserError(f"`{name}` could be meant for several wrappers: write env_wrapper.CLASS.{key}")
        fitting[0][key] = options[name]
    rest = {name: value for name, value in options.items() if name not in names}
    return rest | {"env_wrapper": [join_call(*call) for call in calls]}


def _class_name(target: str) -> str:
    return target.replace(":", ".").rpartition(".")[2]
