"""Everything that determines a run, resolved and checked before anything is written."""

import re
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, ValidationError

from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY, ON_POLICY, Count, combine, invalid_setting
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.schedule import DEFAULT_DECAY, DEFAULT_P0, Schedule

if TYPE_CHECKING:
    import gymnasium as gym

    from kbrl_cli.knowledge.rules import Rules

Method = Literal["teach", "override", "mask", "explore", "none"]
METHODS: tuple[str, ...] = get_args(Method)


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda or cuda:N")
    return name


class Knowledge(EnvConfig):
    """An environment and what is known about it."""

    rules: str = "none"
    rules_text: str | None = None
    advisor: str | None = None
    allowed: str | None = None
    without: list[int] = Field(default=[])
    constants: dict[str, Annotated[int | float, Field(allow_inf_nan=False)]] = Field(default={})
    legal_moves: bool = False
    code: dict[str, str] = Field(default={})
    """Digests of the user's own source files."""

    @property
    def has_knowledge(self) -> bool:
        return any(source is not None for source in (self.rules_text, self.advisor, self.allowed))

    def build_rules(self, env: "gym.Env") -> "Rules | None":
        """The rules for `env`, or None where nothing is known."""
        from kbrl_cli.envs.rule_files import build_rules

        if not self.has_knowledge:
            return None
        return build_rules(
            self.rules_text, self.rules, env, advisor=self.advisor, allowed=self.allowed, without=self.without
        )


class RunSettings(Knowledge):
    """One run. It holds the rules' text, so it can be sent to a machine that lacks the file."""

    algo: str
    preset: str | None = None
    hyperparams: dict[str, Any]
    method: Method
    shield_mode: Literal["mask", "replace"] = "mask"
    p0: float = DEFAULT_P0
    decay: float
    decay_steps: int
    seed: Annotated[int, Field(ge=0)] = 0
    steps: Count
    max_episodes: Count | None = None
    eval_freq: Count
    eval_unit: Literal["steps", "episodes"] = "steps"
    eval_episodes: Count
    eval_max_steps: Count | None = None
    final_episodes: Count
    goal: Annotated[float, Field(allow_inf_nan=False)] | None = None
    stop_at_goal: bool = False
    device: Annotated[str, AfterValidator(_device)] = "auto"
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    compile: bool = True
    tensorboard_log: str | None = None

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.p0, self.decay, self.decay_steps)


def resolve_knowledge(**options: Any) -> Knowledge:
    """An environment and its rules, found and checked. None stands for an option not given."""
    from kbrl_cli.envs.make import resolve_env
    from kbrl_cli.envs.rule_files import read_rules

    given = _given(options, Knowledge)
    if "env" not in given:
        raise UserError("no environment is named: give one with --env, such as --env cartpole")
    rules = str(given.pop("rules", "none"))
    if "rules_text" in given:
        given["rules"] = rules
    elif rules.lower() != "none":
        given["rules"], given["rules_text"] = read_rules(rules)
    try:
        config = EnvConfig(**{key: value for key, value in given.items() if key in EnvConfig.model_fields})
        knowledge = Knowledge(**(given | resolve_env(config).model_dump()))
    except ValidationError as error:
        raise invalid_setting(error) from None
    _inspect(knowledge.model_dump_json())
    return knowledge


def resolve(**options: Any) -> RunSettings:
    """A run's settings: those given (None is not given), else the preset's. Raises UserError."""
    from kbrl_cli.runs.presets import preset

    given = _given(options, RunSettings)
    algo = str(given.pop("algo", "dqn")).lower()
    if algo not in ALGOS:
        raise unknown("learner", algo, ALGOS)
    knowledge = resolve_knowledge(**{key: given.pop(key) for key in Knowledge.model_fields if key in given})
    method = _method(given.pop("method", None), algo, knowledge)

    defaults = preset(knowledge, algo)
    defaults.setdefault("goal", _inspect(knowledge.model_dump_json()))
    # Under `teach` it is weaning that withdraws the advice, not the clock.
    defaults["decay"] = 1.0 if method == "teach" else DEFAULT_DECAY
    if "eval_episodes" in given or "final_episodes" not in defaults:
        defaults["final_episodes"] = given.get("eval_episodes", defaults["eval_episodes"])
    if options.get("max_episode_steps") is not None:  # a user's own limit holds in evaluation too
        defaults.pop("eval_max_steps", None)
    given["hyperparams"] = combine(algo, defaults["hyperparams"], given.get("hyperparams", {}))
    try:
        settings = RunSettings.model_validate(
            defaults | given | knowledge.model_dump() | {"algo": algo, "method": method}
        )
    except ValidationError as error:
        raise invalid_setting(error) from None
    _check(settings)
    return settings


def _given(options: dict[str, Any], model: type[Knowledge]) -> dict[str, Any]:
    for name in options:
        if name not in model.model_fields:
            raise unknown("setting", name, model.model_fields)
    given = {name: value for name, value in options.items() if value is not None}
    return given | {name: str(value) for name, value in given.items() if isinstance(value, Path)}


def _method(given: str | None, algo: str, knowledge: Knowledge) -> str:
    method = str(given or "teach").lower()
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if not knowledge.has_knowledge:
        return "none"
    if method == "explore" and algo not in EPSILON_GREEDY:
        raise UserError(
            f"method `explore` replaces ε-greedy's random draw, which {algo} does not make: "
            f"choose another method, or one of {', '.join(EPSILON_GREEDY)}"
        )
    return method


def _check(settings: RunSettings) -> None:
    """Refuse settings that are each valid but do not go together."""
    _ = settings.schedule
    if settings.stop_at_goal and settings.goal is None:
        raise UserError(f"{settings.env} has no goal of its own to stop at: give one with --goal")
    if settings.algo in ON_POLICY and (settings.method, settings.shield_mode) == ("mask", "replace"):
        raise UserError(
            f"{settings.algo} would learn from the wrong probabilities with masked advice behind a "
            "shield that replaces: leave out --shield-mode replace, or use --method override"
        )
    hyperparams = settings.hyperparams
    if settings.algo == "ppo":
        rollout = hyperparams["n_steps"] * hyperparams["n_envs"]
        if rollout < 2:
            raise UserError("ppo needs at least 2 steps a rollout: raise n_steps or n_envs")
    if settings.device.startswith("cuda"):
        import torch

        if not torch.cuda.is_available():
            raise UserError(f"device `{settings.device}` is not available: PyTorch finds no CUDA GPU")


@lru_cache(maxsize=64)
def _inspect(knowledge_json: str) -> float | None:
    """Check the rules against the environment, once for a sweep's many runs; give its threshold."""
    from kbrl_cli.envs.make import make_env, reward_threshold

    knowledge = Knowledge.model_validate_json(knowledge_json)
    with closing(make_env(knowledge)) as env:
        knowledge.build_rules(env)
        return reward_threshold(env)
