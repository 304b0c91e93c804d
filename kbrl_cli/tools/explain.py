"""`kbrl explain`: gets to the state that the user asks about, and has the rules explain it."""

from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from kbrl_cli.envs.gridworld import GridWorld
from kbrl_cli.envs.make import make_env
from kbrl_cli.envs.raw_observation import raw_observation_source
from kbrl_cli.envs.rule_files import build_rules
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.advisors import ids_in_mask
from kbrl_cli.knowledge.checking.observed import UNNAMED
from kbrl_cli.knowledge.components import review
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.space import Component, plain
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.diagnostics import StateError, listing
from kbrl_cli.knowledge.explanation import Explanation, explain
from kbrl_cli.knowledge.rules import DeadEndError, Rules, state_text
from kbrl_cli.knowledge.world import RAM, layout_of
from kbrl_cli.literals import literal
from kbrl_cli.runs.evaluation import walk
from kbrl_cli.runs.players import PlayerSource
from kbrl_cli.runs.settings import Knowledge
from kbrl_cli.tools.state_input import read_fluents, read_numbers, read_state, with_precision_of
from kbrl_cli.tools.whole_actions import whole_actions

_NEEDS_A_STEP = "--advisor and --allowed need a state to read: give --step N"
_NO_MASK = "the environment's legal moves are not known here, and are left out; --step N has them"
_MASKED = "the environment's own mask forbids some values too"


@dataclass
class ExplainedStep:
    """A step of an episode. `wanted` and `preferences` are the network's, by action id.

    There is no `action` in a dead end that has no fallback. One with components is the list of their values.
    """

    seed: int
    step: int
    state: str
    action: int | list[float] | None = None
    wanted: int | list[float] | None = None
    preferences: dict[Any, float] = field(default_factory=dict)


@dataclass
class Verdict:
    """What the rules say of one action with components."""

    action: list[float]
    allowed: bool
    forbidden_by: list[str]
    nearest: list[float] | None
    """The nearest allowed action, if there is any."""


@dataclass
class ExplainResult:
    rules: Rules
    explanation: Explanation | None = None
    step: ExplainedStep | None = None

    def verdict(self, text: str) -> Verdict:
        """For `--action`."""
        rules, space = self.rules, self.rules.program.world.components
        if space is None or rules.joint is None or self.explanation is None:
            raise UserError("--action is for an action with components, in a state that another option gives")
        try:
            numbers = read_numbers(text)
        except UserError:
            numbers = []
        if len(numbers) != len(space):
            raise UserError(f"--action takes a number for each of the {len(space)} components, not `{text}`")
        joint, values = rules.joint.last, [*map(Component.checked, space.components, numbers, strict=True)]
        culprits = [rules.statements[position] for position in review.forbidding(joint, values)]
        return Verdict(
            [*map(plain, values)],
            joint.allows(values),
            [f"line {rule.line}" if rule.line else rule.text for rule in culprits],
            [*map(plain, joint.nearest(values))] if joint.has_allowed else None,
        )


def about_rules(
    knowledge: Knowledge, state: str | None, info: str | None, fluents: str | None, seed: int
) -> ExplainResult:
    """At most one of `state` and `fluents` is given."""
    with closing(make_env(knowledge)) as env:
        if (rules := knowledge.build_rules(env)) is None:
            raise UserError("there is nothing to explain: name a rule file")
        if fluents is None and state is None:
            return ExplainResult(rules)
        if state is not None:
            # So that nothing is read from the environment, which is in another state.
            rules = rules.spawn_unwrapped()
            return ExplainResult(rules, _in_state(knowledge, rules, env, state, info, seed))
        if knowledge.advisor or knowledge.allowed not in (None, "none"):
            raise UserError(_NEEDS_A_STEP)
        explanation = _under_fluents(rules, fluents or "")
        explanation.notes += [_NO_MASK] * knowledge.legal_moves
        return ExplainResult(rules, explanation)


def about_step(who: PlayerSource, seed: int, step: int) -> ExplainResult:
    """A step of the episode that `kbrl eval` and `kbrl play` show for `seed`."""
    absent = f"there is no step {step}: with --seed {seed} the episode"
    with who.open() as (task, player):
        try:
            walked = (
                whole_actions(player, task, seed)
                if isinstance(task, ComponentTask)
                else walk(player, task, seed)
            )
            choice: Any = next(islice(walked, step, None), None)
        except DeadEndError as error:
            if (last := task.steps) < step:
                raise UserError(f"{absent} stops in a dead end, at --step {last}") from None
            return _explained(task, error.decision, ExplainedStep(seed, step, state_text(task.raw)))
        if choice is None:
            raise UserError(f"{absent} has the steps 0 to {task.steps - 1}")
        if isinstance(task, ComponentTask):
            record = ExplainedStep(seed, step, state_text(task.raw), [*map(plain, choice.values)])
            if player.scores is not None:
                record.wanted, record.preferences = [*map(plain, choice.proposed)], choice.preferences
            return _explained(task, task.joint, record)
        record = ExplainedStep(seed, step, state_text(task.raw), choice.action + task.first_id)
        if player.scores is not None:
            record.wanted = choice.proposed + task.first_id
            record.preferences = dict(enumerate(choice.preferences, task.first_id))
        return _explained(task, task.decision, record)


def _explained(task: Task, decision: Decision | JointDecision, step: ExplainedStep) -> ExplainResult:
    if (rules := task.rules) is None:
        rules = build_rules(None, "none", task.env)
        explanation = explain(rules, decision, b"", None)
    else:
        explanation = explain(rules, decision, rules.fluents, rules.as_last_decided(task.raw, task.info))
    if isinstance(task, ComponentTask):
        explanation.notes += [_MASKED] * task.legal_joint.has_shield
    else:
        explanation.notes += _illegal(rules, task.legal.allowed)
    return ExplainResult(rules, explanation, step)


def _under_fluents(rules: Rules, text: str) -> Explanation:
    fluents = read_fluents(text, rules.program)
    if (conditions := rules.program.conditions) and conditions.parameters:
        raise UserError("the conditions on `act` read the state, which --fluents does not give: use --state")
    decision = rules.joint.suppose(fluents) if rules.joint else rules.reasoner.decide(fluents)
    explanation = explain(rules, decision, fluents, None)
    pairs = zip(rules.program.observed, fluents, strict=True)
    if unnamed := [each.label for each, true in pairs if each.pattern.name == UNNAMED and not true]:
        explanation.notes.append(f"without --state, these count as false: {listing(unnamed)}")
    if rules.clouds.rules:
        explanation.notes.append("cloud rules read numbers, so without --state they are left out")
    return explanation


def _in_state(
    knowledge: Knowledge, rules: Rules, env: gym.Env, state: str, typed_info: str | None, seed: int
) -> Explanation:
    given = literal(typed_info) if typed_info else {}
    if not isinstance(given, dict):
        raise UserError(f"""--info takes a dictionary such as '{{"lives": 3}}', not `{typed_info}`""")
    layer, example, example_info = _layer_described(knowledge, rules, env, seed)
    obs, info = _atari_state(rules, layer, state) if rules.program.world.has_ram else _state(layer, state)
    obs, info = with_precision_of(example, obs), info | with_precision_of(example_info, given)
    mask = obs.get("action_mask") if isinstance(obs, dict) else None
    if knowledge.allowed == "env" and mask is None and "action_mask" not in info:
        raise UserError(_NEEDS_A_STEP)
    legal = None
    if knowledge.legal_moves and mask is not None and not rules.program.world.components:
        try:
            legal = ids_in_mask(np.ravel(mask), rules.program.world.actions)
        except ValueError as error:
            raise UserError(f"--state has a faulty `action_mask`: {error}") from None
    rules.reset(seed)
    try:
        decision = rules.decide(obs, info, must_act=False, legal=legal)
    except StateError as error:
        if str(error).startswith("`info` has no key"):
            raise StateError(
                f"""{error}\n  = help: give it with --info '{{"key": 1}}', or use --step"""
            ) from None
        raise
    explanation = explain(rules, decision, rules.fluents, rules.as_last_decided(obs, info))
    if legal is not None:
        explanation.notes += _illegal(rules, legal)
    elif knowledge.legal_moves:
        explanation.notes.append(_NO_MASK)
    if layer is not env:
        explanation.notes.append("--state is read as the observation beneath the wrappers")
    if rules.program.shown_memory:
        explanation.notes.append(
            "the rules' memory is as at the start of an episode; --step shows a later one"
        )
    return explanation


def _layer_described(knowledge: Knowledge, rules: Rules, env: gym.Env, seed: int) -> tuple[gym.Env, Any, Any]:
    """The environment whose observation --state gives, one such observation, and an `info`."""
    program = rules.program
    source = raw_observation_source(env) if program.reads_raw_obs else None
    obs, info = env.reset(seed=seed)
    if source is None or data_equivalence(obs, source.observation, exact=True):
        return env, obs, info
    if program.reads_obs or knowledge.advisor or knowledge.allowed not in (None, "none", "env"):
        raise UserError(
            "these rules read the observation both above and beneath the wrappers, "
            "and --state can give only one: use --step N"
        )
    return env.unwrapped, source.observation, info


def _illegal(rules: Rules, legal: frozenset[int]) -> list[str]:
    names = [rules.program.action_name(id_) for id_ in rules.program.world.actions if id_ not in legal]
    return [f"the environment's own mask forbids {listing(names)}"] if names else []


def _state(env: gym.Env, text: str) -> tuple[Any, dict[str, Any]]:
    space = env.observation_space
    obs = read_state(text, layout_of(space))
    if isinstance(space, gym.spaces.Discrete):
        if isinstance(obs, dict) or obs.item() not in range(space.start, space.start + space.n):
            raise UserError(f"--state should be an integer from {space.start} to {space.start + space.n - 1}")
        obs = int(obs)
        if isinstance(base := env.unwrapped, GridWorld) and space == base.observation_space:
            return obs, base.info_at(obs)
    return obs, {}


def _atari_state(rules: Rules, env: gym.Env, text: str) -> tuple[Any, dict[str, Any]]:
    program, numbers = rules.program, read_numbers(text)
    if (len(numbers),) == RAM.shape and all(number in range(256) for number in numbers):
        ram = np.array(numbers, np.uint8)
        return ram, {"ram": ram}
    if program.reads_ram:
        raise UserError(
            "these rules read the console's RAM, so --state is its 128 bytes; "
            '--fluents "at(ball,above)" or --step 100 is easier'
        )
    return read_state(text, layout_of(env.observation_space)), {}
