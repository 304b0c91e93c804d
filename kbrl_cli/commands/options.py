"""The options that several commands share, and how they are read."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from kbrl_cli import literals
from kbrl_cli.literals import comma_list

Command = Callable[..., None]

_PAIR_FLAGS = ("--hyperparams", "-params", "--env-kwargs", "--set", "--vary", "--tune")
_NAME_FLAGS = ("--env-wrapper", "--obs-keys", "--gym-packages")


def _whole_number(text: str, least: int | None) -> int:
    try:
        number = literals.whole_number(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if least is not None and number < least:
        raise typer.BadParameter(f"it should be at least {least}, not {number}")
    return number


def whole(*flags: str, help: str, least: int | None = None) -> Any:
    """An integer option that also takes `1e5`."""
    return typer.Option(*flags, parser=lambda text: _whole_number(text, least), metavar="N", help=help)


def _text(metavar: str, help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar=metavar, help=help)]


def _number(metavar: str, help: str) -> Any:
    return Annotated[float | None, typer.Option(metavar=metavar, help=help)]


def several(*flags: str, metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, typer.Option(*flags, metavar=f"{metavar} ...", help=help)]


_ENV = typer.Option(
    "--env",
    metavar="ENV",
    help="pong, breakout, cartpole, cartpole-v2, gridworld, a Gymnasium id or file.py:Class.",
)
Env = Annotated[str, _ENV]
OptionalEnv = Annotated[str | None, _ENV]
Rules = Annotated[
    str | None, typer.Option("--rules", metavar="FILE", help="A rule file, or the name of a bundled one.")
]
Seed = Annotated[int | None, whole("--seed", least=0, help="The random seed; 0 by default.")]
Episodes = Annotated[int | None, whole("--episodes", least=1, help="How many episodes to play.")]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="FOLDER", help="Where to write. By default, a folder in ./kbrl-runs."),
]
Jobs = Annotated[int | None, whole("--jobs", "-j", help="Runs at once; by default one a core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")]
RunFolder = Annotated[Path | None, typer.Argument(metavar="[RUN_FOLDER]", help="A finished run.")]
Mode = Annotated[
    str | None,
    typer.Option(
        "--mode", metavar="MODE", help="Who acts: agent (the default), unshielded, assisted or rules."
    ),
]
Best = Annotated[bool, typer.Option("--best", help="Use the run's best model instead of its last.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

# The fields of EnvConfig but `env`.
ENV_OPTIONS: dict[str, Any] = {
    "obs": _text("KIND", "On Atari: objects, pixels or ram."),
    "env_kwargs": several(metavar="KEY:VALUE", help="Arguments for the environment's constructor."),
    "env_wrapper": several(
        metavar="MODULE:CLASS",
        help="Gymnasium wrappers, innermost first. Literal arguments go in parentheses.",
    ),
    "obs_keys": several(metavar="KEY", help="The keys of a Dict observation that the network sees."),
    "gym_packages": several(metavar="MODULE", help="Modules to import so that they register environments."),
    "max_episode_steps": Annotated[
        int | None, whole(least=1, help="Cut episodes off after this many steps.")
    ],
    "levels": _text("N|A,B,...", "For Box actions: how many values a component has, or the values."),
}

PYTHON_RULE_OPTIONS: dict[str, Any] = {
    "advisor": _text("MODULE:FUNCTION", "A Python function f(obs, info) that gives advised actions."),
    "allowed": _text(
        "MODULE:FUNCTION",
        "One that gives the allowed actions. `env` also reads an action mask in `info`; "
        "`none` ignores the environment's legal moves.",
    ),
    "constants": several("--set", metavar="NAME:VALUE", help="New values for the rule file's constants."),
}

TRAINING_OPTIONS: dict[str, Any] = {
    "steps": Annotated[
        int | None, whole("-n", "--steps", "--n-timesteps", help="Steps to train for; 1e5 is fine.")
    ],
    "preset": _text("sb3|zoo|FILE", "Start from SB3's defaults, RL Zoo's settings, or a YAML or TOML file."),
    "hyperparams": several(
        "--hyperparams", "-params", metavar="KEY:VALUE", help="Learner settings: SB3's names, and n_envs."
    ),
    "eval_freq": Annotated[int | None, whole(help="Steps between evaluations.")],
    "eval_growth": _number("SHARE", "Let that interval grow to this share of the training so far."),
    "eval_unit": _text("UNIT", "What --eval-freq counts: steps (the default) or episodes."),
    "eval_episodes": Annotated[int | None, whole(help="Episodes in each evaluation.")],
    "final_episodes": Annotated[int | None, whole(help="Episodes in the last evaluation.")],
    "max_episodes": Annotated[int | None, whole(help="End after this many training episodes.")],
    "goal": _number("RETURN", "The return that counts as solving the task."),
    "stop_at_goal": Annotated[bool | None, typer.Option("--stop-at-goal", help="End on reaching the goal.")],
    "shield_mode": _text("MODE", "mask (the default), or replace a forbidden choice as KB-DRL does."),
    "p0": _number("P", "Advice applies with probability p0 * decay^(step / decay_steps)."),
    "decay": _number("FACTOR", "See --p0."),
    "decay_steps": Annotated[int | None, whole(help="See --p0.")],
    "device": _text("DEVICE", "auto, cpu or cuda."),
    "threads": Annotated[int | None, whole(help="PyTorch threads in a run; 1 by default.")],
    "compile": Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="Compile the update (the default).")
    ],
    "tensorboard_log": _text("FOLDER", "Also log to TensorBoard, in this folder."),
}


def takes(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Give a command these groups of options. Those that the user gave arrive, parsed, in its `**options`."""
    shared = {name: annotation for group in groups for name, annotation in group.items()}

    def extend(command: Command) -> Command:
        @wraps(command)
        def extended(**values: Any) -> None:
            own = {name: value for name, value in values.items() if name not in shared}
            given = {name: _parsed(name, values[name]) for name in shared if values[name] is not None}
            command(**own, **given)

        parameters = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in shared.items()
        ]
        extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return extended

    return extend


def _parsed(name: str, value: Any) -> Any:
    flag = flag_of(name)
    if flag in _PAIR_FLAGS:
        return literals.pairs(value, flag)
    if name == "levels":
        from kbrl_cli.envs.config import read_levels  # pydantic is slow to import

        return read_levels(value)
    if flag in _NAME_FLAGS:
        return [word for item in value for word in comma_list(item)]
    return value


def as_arguments(options: dict[str, Any]) -> list[str]:
    """The command line that gives these parsed options."""
    arguments = []
    for name, value in options.items():
        if isinstance(value, dict):
            value = [f"{key}:{literals.written(item)}" for key, item in value.items()]
        elif isinstance(value, tuple):
            value = ",".join(map(str, value))
        arguments += [flag_of(name), *(value if isinstance(value, list) else [str(value)])]
    return arguments


def flag_of(name: str) -> str:
    return "--set" if name == "constants" else "--" + name.replace("_", "-")


def repeat_list_flags(arguments: list[str]) -> list[str]:
    """RL Zoo's `--hyperparams a:1 b:2` becomes Typer's `--hyperparams a:1 --hyperparams b:2`."""
    result: list[str] = []
    flag = ""
    for argument in arguments:
        if argument.startswith("-"):
            flag = argument.partition("=")[0]
        elif result and result[-1] != flag:
            if flag in _NAME_FLAGS or (flag in _PAIR_FLAGS and (":" in argument or "=" in argument)):
                result.append(flag)
            else:
                flag = ""
        result.append(argument)
    return result
