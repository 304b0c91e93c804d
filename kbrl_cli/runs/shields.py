"""A new shield on a trained agent, whose network must still get the inputs that it was trained with."""

from os import PathLike
from typing import Any, cast

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.rule_files import build_rules, read_rules
from kbrl_cli.injection.methods import DEFAULT_METHOD
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.runs.settings import RunSettings, is_none


def own_rules_only(settings: RunSettings) -> RunSettings:
    """The run with its rule file, whose memory is among the network's inputs, and with no functions."""
    return settings.model_copy(update={"advisor": None, "allowed": None})


def with_shield(
    settings: RunSettings, own: Rules | None, rules: str | PathLike[str] | None, allowed: str | None
) -> RunSettings:
    """`settings`, changed so that the `rules` and `allowed` that are given are enforced.

    Each takes the place of the run's, and `none` removes it. `own` are the rules of the run's file.
    """
    changes: dict[str, Any] = {}
    if allowed is not None:
        changes = {"allowed": None, "legal_moves": False} if is_none(allowed) else {"allowed": allowed}
    if rules is not None:
        name, text = ("none", None) if is_none(rules) else read_rules(rules)
        changes |= {"rules": name, "rules_text": text, "without": [], "constants": {}}
    if not settings.enforced and (changes.get("allowed") or changes.get("rules_text") is not None):
        changes["method"] = DEFAULT_METHOD.name
        if rules is None and own is not None:  # a file that a baseline only watched stays so
            changes["without"] = [position for position, rule in enumerate(own.statements) if rule.forbids]
    return settings.model_copy(update=changes)


def build_shield(settings: RunSettings, own: Rules | None, env: gym.Env) -> Rules | None:
    """The rules of `settings`, which show the network the memory of `own`."""
    if own is None or not own.memory_size:
        return settings.build_rules(env)
    rules = settings.build_rules(env) or build_rules(None, "none", env)
    return cast(Rules, _BorrowedMemory(own, rules))


class _BorrowedMemory:
    """Stands for the deciding rules, and steps the rules that have the memory beside them."""

    needs_record = True

    def __init__(self, remembering: Rules, deciding: Rules) -> None:
        self._remembering, self._deciding = remembering, deciding

    def __getattr__(self, name: str) -> Any:
        return getattr(self._deciding, name)

    @property
    def memory(self) -> np.ndarray:
        return self._remembering.memory

    @property
    def memory_size(self) -> int:
        return self._remembering.memory_size

    def spawn(self, env: gym.Env | None) -> _BorrowedMemory:
        return _BorrowedMemory(self._remembering.spawn(env), self._deciding.spawn(env))

    def reset(self, seed: int | None = None) -> None:
        self._remembering.reset(seed)
        self._deciding.reset(seed)

    def decide(self, obs: Any, info: Any, *rest: Any) -> Decision:
        self._remembering.decide(obs, info, must_act=False)
        return self._deciding.decide(obs, info, *rest)

    decide_components = decide

    def executed(self, action: Any) -> None:
        self._remembering.executed(action)
        self._deciding.executed(action)

    def record(self, action: Any, *outcome: Any) -> None:
        self._remembering.executed(action)
        self._deciding.record(action, *outcome)
