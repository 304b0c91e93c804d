"""Which settings of an arm are tuned, over which ranges, and its settings with other values for them."""

import re
from collections.abc import Collection
from contextlib import closing
from typing import Any

from pydantic import ValidationError

from kbrl_cli.algos.hyperparams import EPSILON_GREEDY, ON_POLICY, combine, invalid_setting
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.method_settings import MethodSettings
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.sweeps.experiment import RULE_CONSTANT

SCHEDULE = ("p0", "decay", "decay_steps")
_CONSTANT_REACH = 4  # a constant with no range of its own goes this many times its size either way


def default_learner_ranges(settings: RunSettings, fixed: Collection[str]) -> dict[str, str]:
    """As a user would write them. The first of any choices is the likeliest to work.

    The network and batch size stay as they are, because each other one costs a compilation.
    Learning rates fall to 0, which is what makes the last model a good one.
    """
    algo, own = settings.algo, settings.hyperparams
    with open_tasks(settings, 1) as (task,):
        images, advised = task.encoder.is_image, task.rules is not None and task.rules.has_advice
    ranges = {
        "learning_rate": "lin_5e-5..lin_1e-3" if images else "lin_3e-4..lin_6e-3",
        "gamma": "0.95..0.998",
    }
    # Scaling by running statistics fits any units, so it is kept where the starting settings have it.
    if own["normalize_rewards"] == "return":
        ranges["reward_scale"] = "0.3..10"
    else:
        ranges |= {"normalize_rewards": "true,false", "reward_scale": "0.01..1"}
    if not images and own["scale_inputs"] != "standard":
        ranges["scale_inputs"] = "true,false"

    if algo in ON_POLICY:
        # A2C's rollout is its batch, so it gets few lengths.
        lengths = (8, 32) if algo == "a2c" else (128, 32, 512)
        fitting = [length for length in lengths if 8 * length * own["n_envs"] <= settings.steps]
        ranges |= {"gae_lambda": "0.8..0.99", "ent_coef": "1e-4..0.05"}
        ranges["n_steps"] = ",".join(map(str, fitting or [8]))
    else:
        kept = min(settings.steps, own["buffer_size"])
        ranges |= {"n_steps": "1..10", "train_freq": "1..8", "buffer_size": f"{kept // 10 + 1}..{kept + 2}"}

    if algo in EPSILON_GREEDY:
        # From 40 to 500 copies in a run, but no rarer than the 10,000 steps that suit the longest runs.
        span = min(settings.steps, 400_000)
        ranges |= {
            "target_update_interval": f"{max(span // 500, 1)}..{max(span // 40, 2)}",
            "exploration_fraction": "0.03..0.5",
            "exploration_final_eps": "0.005..0.1",
        }
    ranges |= {
        "qrdqn": {"n_quantiles": str(min(own.get("n_quantiles", 0), 16))},
        "ppo": {"n_epochs": "3..12", "clip_range": "0.1..0.4"},
        "discrete-sac": {
            "tau": "0.002..0.05",
            "initial_ent_coef": "0.002..0.2",
            "target_entropy_share": "0.1..0.7",
        },
    }.get(algo, {})
    if advised:
        ranges |= {
            "teach": {"advice_bonus": "2..32"},
            "clone": {"clone_steps": f"{settings.steps // 200 + 1}..{settings.steps // 5 + 2}"},
            "shape": {"shape_penalty": "0.01..1"},
        }.get(settings.method, {})
    if "exploration_steps" in fixed:
        ranges.pop("exploration_fraction", None)
    return {name: text for name, text in ranges.items() if name not in fixed}


def default_constant_ranges(settings: RunSettings, fixed: Collection[str]) -> dict[str, str]:
    """For the rules alone, where there is nothing else to tune."""
    with closing(make_env(settings)) as env:
        rules = settings.build_rules(env)
    if rules is None:
        return {}
    if rules.has_shield:
        raise UserError(
            f"{settings.rules} has a shield, which a search for return could loosen: name the constants to "
            "tune, as in --tune rules.NAME:0..1"
        )
    own = re.findall(r"\blet\s+(\w+)", settings.rules_text or "")  # and not its vocabulary's
    reaches = {
        RULE_CONSTANT + name: float(_CONSTANT_REACH * abs(value) or 1)
        for name, value in rules.constants.items()
        if name in own
    }
    return {name: f"{-reach}..{reach}" for name, reach in reaches.items() if name not in fixed}


def tunable_values(settings: RunSettings, rules_alone: bool) -> dict[str, Any]:
    """All that can be tuned in this arm, by the names that `--tune` takes."""
    values = {} if rules_alone else dict(settings.hyperparams)
    if not settings.enforced:
        return {name: value for name, value in values.items() if name not in MethodSettings.model_fields}
    if not rules_alone:
        values |= settings.model_dump(include=set(SCHEDULE))
    with closing(make_env(settings)) as env:
        rules = settings.build_rules(env)
    return values | {
        RULE_CONSTANT + name: value for name, value in (rules.constants if rules else {}).items()
    }


def with_values(settings: RunSettings, values: dict[str, Any]) -> RunSettings:
    changes: dict[str, Any] = {"constants": dict(settings.constants)}
    hyperparams = {}
    for name, value in values.items():
        if name.startswith(RULE_CONSTANT):
            changes["constants"][name.removeprefix(RULE_CONSTANT)] = value
        elif name in SCHEDULE:
            changes[name] = value
        else:
            hyperparams[name] = value
    changes["hyperparams"] = combine(settings.algo, settings.hyperparams, hyperparams)
    try:
        changed = RunSettings.model_validate(settings.model_dump() | changes)
    except ValidationError as error:
        raise invalid_setting(error) from None
    _ = changed.schedule  # which checks its numbers
    return changed
