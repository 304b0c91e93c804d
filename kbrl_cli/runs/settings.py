"""Everything that determines a run, resolved and checked before anything is written."""

import re
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from kbrl_cli.algos.hyperparams import (
    ALGOS,
    EPSILON_GREEDY,
    ON_POLICY,
    Count,
    Growth,
    combine,
    invalid_setting,
)
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.conversion import Conversion
from kbrl_cli.envs.known_wrappers import is_known_wrapper
from kbrl_cli.envs.zoo_keys import check_policy, set_up
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.methods import BASELINE, DEFAULT_METHOD, METHODS, method_named
from kbrl_cli.injection.schedule import DEFAULT_P0, Schedule

if TYPE_CHECKING:
    import gymnasium as gym

    from kbrl_cli.knowledge.rules import Rules

RELEASE = 2
"""Goes up with each release that changes a default, or how anything learns."""
# What a command names is never filled in by a default, whichever release reads it.
_NAMED = frozenset(
    """env obs env_wrapper obs_keys gym_packages rules rules_text advisor allowed without constants code
    algo method seed levels""".split()  # noqa: SIM905
)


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

    @property
    def enforced(self) -> bool:
        """Whether the rules act on the agent, and are not only watched."""
        return True

    def build_rules(self, env: gym.Env) -> Rules | None:
        """The rules for `env`, or None where nothing is known."""
        from kbrl_cli.envs.rule_files import build_rules

        if not self.has_knowledge:
            return None
        options = self.model_dump(include={"advisor", "allowed", "without", "constants"})
        return build_rules(self.rules_text, self.rules, env, with_features=self.enforced, **options)

    @property
    def targets(self) -> list[str]:
        """The user's own code that this names."""
        from kbrl_cli.envs.make import imports_of

        functions = [name for name in (self.advisor, self.allowed) if name is not None and name != "env"]
        # All the wrappers or none, since they are named again as one list.
        known = self.env_wrapper if all(map(is_known_wrapper, self.env_wrapper)) else []
        return [*(name for name in imports_of(self) if name not in known), *functions]


class SettingsOrigin(BaseModel, frozen=True, extra="forbid"):
    """Where the settings came from, by the keys of `flat`. It has no effect on results."""

    release: int = RELEASE
    given: list[str] = []
    defaulted: list[str] = []
    """Those that the release filled in. What `--preset` sets is neither given nor defaulted."""
    arm: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    """The name under which a stored run began, since its length is part of that."""


class RunSettings(Knowledge):
    """One run. It holds the rules' text, so it can be sent to a machine that lacks the file."""

    algo: str
    preset: str | None = None
    hyperparams: dict[str, Any]
    method: Annotated[str, AfterValidator(lambda name: method_named(name).name)]
    shield_mode: Literal["mask", "replace"] = "mask"
    p0: float = DEFAULT_P0
    decay: float
    decay_steps: int
    seed: Annotated[int, Field(ge=0)] = 0
    steps: Count
    max_episodes: Count | None = None
    eval_freq: Count
    eval_growth: Growth | None = None
    eval_unit: Literal["steps", "episodes"] = "steps"
    eval_episodes: Count
    eval_max_steps: Count | None = None
    final_episodes: Count
    final_max_steps: Count | None = None
    goal: Annotated[float, Field(allow_inf_nan=False)] | None = None
    stop_at_goal: bool = False
    device: Annotated[str, AfterValidator(_device)] = "auto"
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    compile: bool = True
    tensorboard_log: str | None = None
    changes_observation: bool = False
    """Whether wrappers may change the observation, which an agent loaded without them has to know."""
    origin: SettingsOrigin = SettingsOrigin()

    @property
    def conversion(self) -> Conversion:
        return Conversion(self.levels, flat_images=self.origin.release == 1)

    @property
    def enforced(self) -> bool:
        return METHODS[self.method].shields

    @property
    def preset_environment(self) -> dict[str, Any]:
        """What a preset or RL Zoo's keys gave the environment, as a TOML preset's `environment` table."""
        others = {*self.origin.given, *self.origin.defaulted}
        kwargs = {key: value for key, value in self.env_kwargs.items() if f"env_kwargs.{key}" not in others}
        table = {
            "obs": self.obs == "pixels" and self.obs,
            "env_wrapper": self.env_wrapper,
            "env_kwargs": kwargs and repr(kwargs),  # TOML has no null, and no tuples
        }
        return {key: value for key, value in table.items() if value and key not in others}

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.p0, self.decay, self.decay_steps)

    def evaluation_after(self, clock: int) -> int:
        """When the first evaluation after `clock` is due, in `eval_unit`. It is a multiple of `eval_freq`."""
        passed = clock // self.eval_freq
        due = 0 if self.eval_growth else passed
        while due <= passed:
            due += max(1, int((self.eval_growth or 0) * due))
        return due * self.eval_freq


def is_none(name: object) -> bool:
    """Whether an option was given as the word `none`."""
    return isinstance(name, str) and name.lower() == "none"


def flat(settings: RunSettings) -> dict[str, Any]:
    """The settings in JSON's terms, with a key such as `hyperparams.gamma` for each one in a table."""
    return _flattened(settings.model_dump(mode="json", exclude={"origin"}))


def _flattened(values: dict[str, Any]) -> dict[str, Any]:
    tables = ("hyperparams", "env_kwargs")
    inner = {f"{table}.{key}": value for table in tables for key, value in values.get(table, {}).items()}
    return {key: value for key, value in values.items() if key not in tables} | inner


def resolve_knowledge(**options: Any) -> Knowledge:
    """An environment and its rules, found and checked. None stands for an option not given."""
    from kbrl_cli.envs.imports import fingerprint
    from kbrl_cli.envs.make import resolve_env
    from kbrl_cli.envs.rule_files import read_rules

    given = _given(options, Knowledge)
    if "env" not in given:
        raise UserError("no environment is named: give one with --env, such as --env cartpole")
    rules = str(given.pop("rules", "none"))
    if "rules_text" in given:
        given["rules"] = rules
    elif not is_none(rules):
        given["rules"], given["rules_text"] = read_rules(rules)
    if given.get("constants") and "rules_text" not in given:
        raise UserError("--set changes a rule file's constants: give the file with --rules")
    if is_none(given.get("allowed")):
        del given["allowed"]
        given["legal_moves"] = False
    try:
        config = EnvConfig(**{key: value for key, value in given.items() if key in EnvConfig.model_fields})
        knowledge = Knowledge(**(given | resolve_env(config).model_dump()))
    except ValidationError as error:
        raise invalid_setting(error) from None
    knowledge = knowledge.model_copy(update={"code": fingerprint(knowledge.targets)})
    legal_moves = _facts(knowledge).has_mask and given.get("legal_moves", True)
    return knowledge.model_copy(update={"legal_moves": legal_moves})


def resolve(**options: Any) -> RunSettings:
    """A run's settings: those given (None is not given), else the preset's. Raises UserError."""
    from kbrl_cli.runs.presets import chosen_preset, preset
    from kbrl_cli.runs.zoo_presets import translate

    given = _given(options, RunSettings)
    algo = str(given.get("algo", "dqn")).lower()
    if algo not in ALGOS:
        raise unknown("learner", algo, ALGOS)
    flags = {key: given.pop(key) for key in Knowledge.model_fields if key in given}
    if "env_wrapper" in options:  # None is a sweep's `none`, which takes away a preset's wrappers
        flags.setdefault("env_wrapper", [])
    own = translate(given.get("hyperparams", {}), "`hyperparams`")
    given = own.run | given | {"hyperparams": own.hyperparams}
    chosen: dict[str, Any] = {}
    if "preset" in given and "env" in flags:
        chosen = chosen_preset(str(given["preset"]), str(flags["env"]), algo, own.hyperparams)
    environment = set_up(chosen.pop("environment", {}), own.environment, flags)
    known = flags | environment.options
    knowledge = resolve_knowledge(**known)
    method = method_named(str(given.get("method") or DEFAULT_METHOD.name).lower())
    method = method if knowledge.has_knowledge else BASELINE
    facts = _facts(knowledge)
    check_policy(environment.policy, facts.is_image)

    if "hyperparams" in chosen:  # SB3's CnnPolicy has no layers after the convolutions' own
        chosen["hyperparams"] = combine(
            algo, {"net_arch": []} if facts.is_image else {}, chosen["hyperparams"]
        )
    if (constants := chosen.pop("constants", None)) and knowledge.rules_text is not None:
        knowledge = resolve_knowledge(**known | {"constants": constants | knowledge.constants})
    defaults: dict[str, Any] = {"goal": facts.threshold, "decay": method.decay}
    defaults |= preset(knowledge, algo) | chosen
    if {"eval_freq", "eval_unit"} & given.keys() or ("eval_freq" in chosen and "eval_growth" not in chosen):
        defaults.pop("eval_growth", None)  # an interval that is asked for is kept
    if "eval_episodes" in given or "final_episodes" not in defaults:
        defaults["final_episodes"] = given.get("eval_episodes", defaults["eval_episodes"])
    if "max_episode_steps" in known:  # a user's own limit holds in evaluation too
        defaults.pop("eval_max_steps", None)
    if "eval_max_steps" in given and "final_max_steps" not in options:
        defaults["final_max_steps"] = given["eval_max_steps"]
    hyperparams = combine(algo, defaults["hyperparams"] | environment.hyperparams, own.hyperparams)
    resolved: dict[str, Any] = {"algo": algo, "method": method.name, "hyperparams": hyperparams}
    resolved["changes_observation"] = facts.changes_observation
    try:
        settings = RunSettings.model_validate(defaults | given | knowledge.model_dump() | resolved)
    except ValidationError as error:
        raise invalid_setting(error) from None
    _check(settings)
    if "origin" in given:
        return settings
    return settings.model_copy(
        update={"origin": _origin(settings, flags | given, chosen | environment.options)}
    )


def _origin(settings: RunSettings, options: dict[str, Any], chosen: dict[str, Any]) -> SettingsOrigin:
    given = set(_flattened(options))
    if is_none(options.get("allowed")):
        given.add("legal_moves")
    # A chosen preset's table stands for all the learner's settings.
    defaulted = [
        key for key in flat(settings) if key not in given | _NAMED and key.split(".")[0] not in chosen
    ]
    return SettingsOrigin(given=sorted(given), defaulted=defaulted)


def _given(options: dict[str, Any], model: type[Knowledge]) -> dict[str, Any]:
    for name in options:
        if name not in model.model_fields:
            raise unknown("setting", name, model.model_fields)
    given = {name: value for name, value in options.items() if value is not None}
    return given | {name: str(value) for name, value in given.items() if isinstance(value, Path)}


def _check(settings: RunSettings) -> None:
    """Refuse settings that are each valid but do not go together."""
    _ = settings.schedule
    if settings.stop_at_goal and settings.goal is None:
        raise UserError(f"{settings.env} has no goal of its own to stop at: give one with --goal")
    kind = {"epsilon_greedy": settings.algo in EPSILON_GREEDY, "on_policy": settings.algo in ON_POLICY}
    METHODS[settings.method].check_learner(settings.algo, settings.shield_mode, **kind)
    hyperparams = settings.hyperparams
    if settings.algo == "ppo":
        rollout = hyperparams["n_steps"] * hyperparams["n_envs"]
        if rollout < 2:
            raise UserError("ppo needs at least 2 steps a rollout: raise n_steps or n_envs")
    if settings.device.startswith("cuda"):
        import torch

        if not torch.cuda.is_available():
            raise UserError(f"device `{settings.device}` is not available: PyTorch finds no CUDA GPU")


class _Facts(NamedTuple):
    threshold: float | None
    has_mask: bool
    is_image: bool
    changes_observation: bool


def _facts(knowledge: Knowledge) -> _Facts:
    return _inspect(knowledge.model_dump_json(exclude={"legal_moves"}))


@lru_cache(maxsize=64)
def _inspect(knowledge_json: str) -> _Facts:
    """Check the rules against the environment, once for a sweep's many runs."""
    from kbrl_cli.envs.encoding import Encoder
    from kbrl_cli.envs.legal_moves import mask_reader
    from kbrl_cli.envs.make import make_env, reward_threshold
    from kbrl_cli.envs.raw_observation import may_change_observation

    knowledge = Knowledge.model_validate_json(knowledge_json)
    with closing(make_env(knowledge)) as env:
        knowledge.build_rules(env)
        is_image = Encoder(env.observation_space, knowledge.obs_keys).is_image
        return _Facts(
            reward_threshold(env), mask_reader(env) is not None, is_image, may_change_observation(env)
        )
