"""The rules at work in one environment: decisions, memory and counts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, SupportsFloat, cast

import numpy as np

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.advisors import PythonRule
from kbrl_cli.knowledge.checking.clouds import CloudRules
from kbrl_cli.knowledge.checking.constants import as_overrides
from kbrl_cli.knowledge.checking.entries import readable
from kbrl_cli.knowledge.checking.program import RuleInfo, load_program
from kbrl_cli.knowledge.checking.runtime import Episode, Fault, FaultError
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.shield import Legal
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.diagnostics import Diagnostic, StateError, listing
from kbrl_cli.knowledge.solving.joint_reasoner import JointRules
from kbrl_cli.knowledge.solving.reasoner import Say, reasoner_for
from kbrl_cli.knowledge.world import World

_DRAWS_AT_ONCE = 32
_NO_OBSERVATION = SimpleNamespace(observation=None)


class DeadEndError(StateError):
    """Every action is forbidden where one is needed, and there is no fallback."""

    def __init__(self, message: str, decision: Decision) -> None:
        super().__init__(message, decision)
        self.decision = decision

    def __str__(self) -> str:
        return str(self.args[0])


class Rules:
    """A rule file, with any Python functions beside it.

    Call `reset` as each episode starts, `decide` once for each state, and `record` after each step.
    `without` has the positions in `statements` that are switched off, and `constants` new values for
    constant `let`s. `env` is read only for its action mask, for the observation beneath its
    wrappers, and for the RAM of an Atari game whose `info` lacks it.

    After `decide`, `progress` is the state's potential, and `memory` is what the network is given beside
    the observation: the rules' memory, then the features. A baseline is built without `with_features`.
    """

    def __init__(
        self,
        name: str,
        text: str | None,
        world: World,
        functions: Sequence[PythonRule] = (),
        without: Sequence[int] = (),
        env: Any = None,
        constants: Mapping[str, float] | None = None,
        with_features: bool = True,
    ) -> None:
        overrides = as_overrides(constants)
        self._recipe, self._overrides = (name, text, world, tuple(functions), tuple(without)), dict(overrides)
        self.program = program = load_program(name, text, world, overrides)
        in_python = [
            RuleInfo(0, str(each), "python", not each.is_shield, each.is_shield) for each in functions
        ]
        self.statements = [*program.statements, *in_python]
        if stray := set(without) - {*range(len(self.statements)), *program.quantities}:
            raise UserError(f"{name} has {len(self.statements)} rules, and none at position {min(stray)}")
        self.reasoner = reasoner_for(program, frozenset(at for at in without if at >= 0))
        bind = PythonRule.bind_components if program.conditions else PythonRule.bind
        self._functions: list[tuple[int, bool, Any]] = [
            (position, each.is_shield, bind(each, env, world))
            for position, each in enumerate(functions, len(program.statements))
            if position not in without or each.is_shield
        ]
        off = [rule for rule in program.clouds.rules if program.positions[rule.node] in without]
        self.clouds = CloudRules(program.clouds.rules, world.actions, off) if off else program.clouds
        self._cloud_positions = [program.positions[rule.node] for rule in self.clouds.rules]
        self.joint: JointRules | None = None
        """What decides after clingo, where the actions' names are conditions on `act`."""
        if program.conditions:
            recipe = (name, text, world, overrides, self.reasoner.without)
            self.joint = JointRules(recipe, self._functions, self.clouds, self._cloud_positions)
        self._ale = getattr(env.unwrapped, "ale", None) if env is not None and world.has_ram else None
        self._raw_source: Any = None
        if program.reads_raw_obs or program.counts_raw_obs:
            if env is not None and world.raw.source:
                self._raw_source = world.raw.source(env)
            elif world.raw.may_differ:
                self._raw_source = _NO_OBSERVATION
        self._with_features = with_features
        self._unused = unused = frozenset(
            at for at in program.quantities if at in without or not with_features
        )
        self._observe, self._decide = program.observer(unused), self.reasoner.decide
        self._only_fluents = None if self._functions else program.only_fluents

        active = [rule for position, rule in enumerate(self.statements) if position not in without]
        self.has_advice = any(rule.advises for rule in active)
        self.has_shield = any(rule.forbids for rule in active)
        self.needs_record = bool(program.counts or program.reads("episode.action", program.computed(unused)))
        self.needs_record |= bool(program.conditions and program.conditions.kept)
        self.has_progress = bool(program.codes("progress", unused))
        self._feature_names = list(program.codes("feature", unused))
        self.memory_size = len(program.shown_memory) + len(self._feature_names)
        self._seed: int | None = None
        self._rng: np.random.Generator | None = None
        self._widths: list[list[float]] = []
        self.reset()

    @property
    def constants(self) -> dict[str, float]:
        """The names that `constants` may set, with the values that they now have."""
        return dict(self.program.constants)

    @property
    def features(self) -> dict[str, float]:
        """Each feature's value in the state last decided."""
        values = self.memory[len(self.program.shown_memory) :]
        return {name: float(str(value)) for name, value in zip(self._feature_names, values, strict=True)}

    @property
    def switches(self) -> dict[int, RuleInfo]:
        """What `without` can switch off in the file, by position: negative for a feature or `progress`."""
        quantities = {
            at: RuleInfo(each.node.span.line, f"{each.node.span.text}.", each.kind, False, False)
            for at, each in self.program.quantities.items()
        }
        return dict(enumerate(self.program.statements)) | quantities

    @property
    def needs_env(self) -> bool:
        """Whether `decide` reads beneath wrappers, and these rules are tied to no environment."""
        return self._raw_source is _NO_OBSERVATION and self.program.reads_raw_obs

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. The same seed and the same steps give the same decisions."""
        self.episode = Episode()
        self._memory_before = self.episode.memory
        self.counts = dict[str, float].fromkeys(self.program.counts, 0)
        self.memory = np.zeros(self.memory_size, np.float32)
        self.progress = 0.0
        if seed is not None:
            self._seed, self._rng, self._widths = seed, None, []

    def decide(
        self, obs: Any, info: Any = None, must_act: bool = True, legal: frozenset[int] | None = None
    ) -> Decision:
        """What the rules say in the next state of the episode, within any `legal` ids.

        A dead end with no fallback is an error only if the agent `must_act`.
        Where the action has components, this is `decide_components`.
        """
        if self._ale is not None:
            info = self._with_ram(info)
        raw_obs = obs if self._raw_source is None else self._raw_source.observation
        if (read := self._only_fluents) is not None and legal is None:
            try:
                self.fluents: bytes = (fluents := read(obs, raw_obs, info, None))
                if (decision := self._decide(fluents)).allowed:
                    return decision
            except FaultError, StateError:
                pass  # the general path below words it
        try:
            fluents, inputs, kept, shown, self.progress = self._observe(obs, raw_obs, info, self.episode)
        except FaultError as fault:
            fluents, inputs, kept, shown, self.progress = self._observe_unreached(fault, obs, info, legal)
        self.fluents = fluents
        if (joint := self.joint) is not None:
            joint.read(obs, raw_obs, info, self.episode)
        if kept is not None:
            self._memory_before, self.episode.memory = self.episode.memory, kept
        if shown:
            self.memory = np.array(shown, np.float32)
        try:
            if joint is not None:
                widths = self._next_widths() if self._cloud_positions else []
                decision = joint.decide(obs, info, fluents, inputs, widths, legal)
            elif self._functions or (legal is not None and self.program.above):
                decision = self._decide(fluents, self._ask(obs, info), legal if self.program.above else None)
            else:
                decision = self._decide(fluents)
        except StateError as error:
            raise type(error)(f"{error}\n  = note: in the state {state_text(obs)}") from None
        if joint is not None:
            if must_act and not joint.last.has_allowed:
                raise DeadEndError(self._dead_end_message(decision, obs, joint.legal_ids(legal)), decision)
            return decision
        if legal is not None:
            decision = decision.within(legal)
        if must_act and not decision.allowed:
            raise DeadEndError(self._dead_end_message(decision, obs, legal), decision)
        if not (positions := self._cloud_positions) or decision.advised:
            return decision
        action, first, second = self.clouds.infer(inputs, self._next_widths())
        return self.reasoner.with_cloud(decision, action, positions[first], positions[second])

    def decide_components(
        self, obs: Any, info: Any = None, must_act: bool = True, legal: Legal = None
    ) -> JointDecision:
        """`decide`, for any action space but Discrete. `legal` has each component's legal indices."""
        return cast(JointDecision, self.decide(obs, info, must_act, cast(Any, legal)))

    def executed(self, action: Any) -> None:
        """Note the id, or the values of the components, that were executed in the state last decided."""
        episode = self.episode
        if self.program.world.components is None:
            episode.action = int(action)
            action = (episode.action,)
        episode.act = action
        if self.joint is not None:
            self.joint.executed(episode)
            self._memory_before = episode.memory

    def record(
        self, action: Any, reward: SupportsFloat, terminated: bool, truncated: bool, obs: Any, info: Any
    ) -> None:
        """Note a step: what was `executed`, and what the environment returned."""
        self.executed(action)
        if not self.counts:
            return
        episode = self.episode
        episode.reward = reward if isinstance(reward, np.floating) else float(reward)
        episode.terminated, episode.truncated = bool(terminated), bool(truncated)
        try:
            happened = self.program.count(obs, self._raw_obs(obs), self._with_ram(info), episode)
        except FaultError as fault:
            raise self._fault_error(fault, obs) from None
        if any(happened):
            for name, increase in zip(self.program.counts, happened, strict=True):
                self.counts[name] += increase

    def spawn(self, env: Any = None) -> Rules:
        """A sibling for `env`, another copy of the environment. It shares the solver, not the memory."""
        return Rules(*self._recipe, env, self._overrides, self._with_features)

    def spawn_unwrapped(self) -> Rules:
        """A sibling for no environment, which takes the observation that it is given for `raw_obs` too."""
        sibling = self.spawn()
        sibling._raw_source = None
        return sibling

    def as_last_decided(self, obs: Any, info: Any) -> tuple[Any, Any, Any, Episode]:
        """The arguments with which generated code sees the last decided state again."""
        return (
            obs,
            self._raw_obs(obs),
            self._with_ram(info),
            replace(self.episode, memory=self._memory_before),
        )

    def state(self, obs: Any, info: Any) -> dict[str, Any]:
        """In the state last decided: what is defined by its own past, `step`, the features and `progress`."""
        names, function = self.program.state(self._unused)
        values = zip(names, function(*self.as_last_decided(obs, info)), strict=True)
        return {name: readable(value) for name, value in values if not isinstance(value, Fault)}

    def _observe_unreached(self, fault: FaultError, obs: Any, info: Any, legal: frozenset[int] | None) -> Any:
        """A fault does not count in `else` rules that are not reached: those above guard them."""
        try:
            if not (deferred := self.program.deferred):
                raise fault
            values, *rest = self.program.observer(self._unused, True)(
                obs, self._raw_obs(obs), info, self.episode
            )
            fluents = bytes(not isinstance(value, Fault) and value for value in values)
            shields = tuple(
                Say(at, True, speak(obs, info)) for at, forbids, speak in self._functions if forbids
            )
            decision = self._decide(fluents, shields, legal)
            decision = decision if legal is None else decision.within(legal)
            for at, positions in deferred.items():
                active = (each for each in positions if each not in self.reasoner.without)
                if isinstance(values[at], Fault) and any(
                    self.reasoner.settled_by(decision, p) is None for p in active
                ):
                    values[at].fail()
        except FaultError as needed:
            raise self._fault_error(needed, obs) from None
        return fluents, *rest

    def _ask(self, obs: Any, info: Any) -> tuple[Say, ...]:
        return tuple(Say(at, forbids, speak(obs, info)) for at, forbids, speak in self._functions)

    def _raw_obs(self, obs: Any) -> Any:
        return obs if self._raw_source is None else self._raw_source.observation

    def _with_ram(self, info: Any) -> Any:
        if self._ale is None or (info and "ram" in info):
            return info
        return {**(info or {}), "ram": self._ale.getRAM()}

    def _dead_end_message(self, decision: Decision, obs: Any, legal: frozenset[int] | None) -> str:
        if legal is not None and not legal:
            return f"a dead end: the environment has no legal move in the state {state_text(obs)}"
        fired = [self.statements[position] for position, _ in decision.fired]
        culprits = [f"line {rule.line}" if rule.line else rule.text for rule in fired if rule.forbids]
        file = f"{self.program.source.name}: " if self.program.source.text else ""
        what = "action" if legal is None else f"legal move ({listing(sorted(legal))})"
        return (
            f"{file}a dead end: every {what} is forbidden, by {', '.join(culprits[:8])}\n"
            f"  = note: {self.reasoner.where(self.fluents)}\n"
            f"  = note: in the state {state_text(obs)}\n"
            "  = help: say what is allowed then, with `fallback ACTION.` or `fallback any.` in the rule file"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A solver cannot be pickled, so the copy is built from the text. It is tied to no environment."""
        state = ("episode", "counts", "memory", "progress", "_seed", "_rng", "_widths")
        arguments = (*self._recipe, None, self._overrides, self._with_features)
        return Rules, arguments, {name: getattr(self, name) for name in state}

    def _next_widths(self) -> list[float]:
        if self._rng is None:
            # The environment is often given the same seed, and must not share its random numbers.
            self._rng = np.random.default_rng(None if self._seed is None else [self._seed, 0xC10D])
        self._widths = self._widths or self.clouds.draw_widths(self._rng, _DRAWS_AT_ONCE)
        return self._widths.pop()

    def _fault_error(self, fault: FaultError, obs: Any) -> StateError:
        reason, slot = fault.args
        span = self.program.expressions.code.spans[slot]
        remedy = ""
        if reason.startswith("`info` has no key") and self.program.shown_memory and not self.episode.memory:
            remedy = 'if `reset` leaves it out, write `(info["key"] if "key" in info else 0)`'
        return StateError(str(Diagnostic(reason, span, help=remedy, note=f"in the state {state_text(obs)}")))


def state_text(obs: Any) -> str:
    """An observation on one line, cut short if it is large."""
    with np.printoptions(threshold=32, precision=6, suppress=True, legacy="1.25"):
        text = " ".join(str(obs).split()).replace("[ ", "[").replace(" ]", "]")
    return text[:400] + "..." * (len(text) > 400)
