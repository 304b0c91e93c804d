"""A rule file that has passed every check that needs no solver."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Literal

from kbrl_cli.knowledge.checking import act, asp, builtins, declarations
from kbrl_cli.knowledge.checking.clouds import CloudRule, CloudRules, check_clouds
from kbrl_cli.knowledge.checking.codegen import Function, tuple_of
from kbrl_cli.knowledge.checking.constants import Overrides, check_overrides, constants_of
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.features import Quantity, check_counts, check_quantities
from kbrl_cli.knowledge.checking.names import OUTCOMES, Names
from kbrl_cli.knowledge.checking.observed import UNNAMED, Observed
from kbrl_cli.knowledge.checking.rule_checker import RuleChecker
from kbrl_cli.knowledge.checking.rule_set import check_rules
from kbrl_cli.knowledge.checking.terms import CheckedRule, Pattern
from kbrl_cli.knowledge.diagnostics import Mistakes, Source, Span, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.parser import parse
from kbrl_cli.knowledge.parsing.source import make_source
from kbrl_cli.knowledge.world import World

Speaker = CheckedRule | asp.Block | CloudRule


@dataclass(frozen=True)
class RuleInfo:
    """A statement that can be switched off. A Python function has line 0."""

    line: int
    text: str
    kind: Literal["advice", "shield", "cloud", "asp", "python", "feature", "progress"]
    advises: bool
    forbids: bool
    """An `asp` block may do both."""


@dataclass(frozen=True, eq=False)
class Program:
    source: Source
    expressions: Expressions
    actions: dict[Pattern, frozenset[int]]
    """Each name's ids; or if there are `conditions`, its number among them."""
    conditions: act.Conditions | None
    rules: list[CheckedRule]
    blocks: list[asp.Block]
    clouds: CloudRules
    observed: list[Observed]
    """The fluents that vary with the state and that something reads. They are clingo's externals."""
    facts: list[Observed]
    """Those that are the same in every state."""
    counts: dict[str, str]
    fallback: frozenset[int]
    quantities: dict[int, Quantity]
    """The `feature` and `progress` statements, by position: -1, -2 and so on down the file."""

    @property
    def world(self) -> World:
        return self.expressions.world

    @cached_property
    def constants(self) -> dict[str, float]:
        return constants_of(self.expressions)

    @cached_property
    def speakers(self) -> list[Speaker]:
        """What can advise or forbid, in the order of the file."""
        speakers: list[Speaker] = [
            *(rule for rule in self.rules if rule.kind != "derived"),
            *(block for block in self.blocks if block.derives("advise", "forbid")),
            *self.clouds.rules,
        ]
        return sorted(speakers, key=lambda speaker: speaker.node.span.start)

    @cached_property
    def positions(self) -> dict[syntax.Node, int]:
        return {speaker.node: position for position, speaker in enumerate(self.speakers)}

    @cached_property
    def above(self) -> dict[int, int]:
        """For the position of each `else` rule, that of the advice rule above it."""
        links = {rule.link: self.positions[rule.node] for rule in self.rules if rule.link is not None}
        return {
            self.positions[rule.node]: links[rule.follows] for rule in self.rules if rule.follows is not None
        }

    @cached_property
    def deferred(self) -> dict[int, list[int]]:
        """By index in `observed`, the comparisons that only `else` rules make, with their positions."""
        readers = defaultdict(list)
        for rule in self.rules if self.above and not self.conditions else ():
            for claim in (condition.claim for condition in rule.conditions):
                if isinstance(claim, Pattern) and claim.name == UNNAMED and claim.args:
                    readers[claim.args[0]].append(None if rule.follows is None else self.positions[rule.node])
        found = {
            at: readers[each.pattern.args[0]] for at, each in enumerate(self.observed) if each.is_unnamed
        }
        return {at: positions for at, positions in found.items() if positions and None not in positions}  # type: ignore[misc]

    @cached_property
    def statements(self) -> list[RuleInfo]:
        return list(map(_describe, self.speakers))

    @cached_property
    def inputs(self) -> list[str]:
        """The code of all that a decision depends on."""
        parameters = self.conditions.parameters if self.conditions else ()
        return [*(each.value.code for each in self.observed), *self.clouds.inputs, *parameters]

    @cached_property
    def shown_memory(self) -> list[str]:
        """The code of the memory that decisions and the potential depend on, whatever is switched off."""
        code = self.expressions.code
        needed = code.needed([*self.inputs, *self.codes("progress").values()])
        return [each for slot in needed if slot in code.cells for each in code.cells[slot].shown]

    def codes(self, kind: str, without: Collection[int] = ()) -> dict[str, str]:
        """The code of each feature, or of the potential, by name."""
        chosen = (each for at, each in self.quantities.items() if each.kind == kind and at not in without)
        return {name: code for each in chosen for name, code in each.codes.items()}

    def computed(self, without: Collection[int] = ()) -> list[str]:
        """The code of all that is worked out in each state."""
        return [*self.inputs, *self.codes("feature", without).values(), *self.codes("progress").values()]

    @cached_property
    def only_fluents(self) -> Callable[..., bytes] | None:
        """If a state matters through its fluents alone, a quicker function that gives just those."""
        code = self.expressions.code
        remembers = not code.cells.keys().isdisjoint(code.needed([*self.inputs, *self.counts.values()]))
        if remembers or self.quantities or self.conditions or self.clouds.rules:
            return None
        return code.function(f"bytes({tuple_of(each.value.code for each in self.observed)})")

    @cached_property
    def observe(self) -> Function:
        return self.observer(frozenset())

    @cached_property
    def observer(self) -> Callable[..., Function]:
        """For the positions that are switched off, a function of a state.

        That gives the fluents as bytes, the clouds' inputs, the memory to keep, the network's added inputs,
        and the potential. If `lenient`, the fluents are a tuple in which the `deferred` may be faults.
        """
        return cache(self._observer)

    def _observer(self, without: frozenset[int], lenient: bool = False) -> Function:
        code = self.expressions.code
        needed = code.needed([*self.computed(without), *self.counts.values()])
        cells = [(slot, code.cells[slot]) for slot in needed if slot in code.cells]
        kept = ", ".join(f"{slot}: {cell.kept}" for slot, cell in cells if cell.kept)
        codes = [each.value.code for each in self.observed]
        fluents = f"bytes({tuple_of(codes)})" if codes else "b''"
        if lenient:
            fluents = tuple_of(
                each if at in self.deferred else f"bool({each})" for at, each in enumerate(codes)
            )
        parts = [
            fluents,
            tuple_of(f"float({each})" for each in self.clouds.inputs),
            f"{{{kept}}}" if kept else "None",
            tuple_of(
                f"float({each})" for each in [*self.shown_memory, *self.codes("feature", without).values()]
            ),
            f"float({self.codes('progress', without).get('progress')})"
            if self.codes("progress", without)
            else "0.0",
        ]
        return code.function(tuple_of(parts))

    @cached_property
    def state(self) -> Callable[[frozenset[int]], tuple[list[str], Function]]:
        """For the positions that are switched off, the names of `Rules.state` and a function of a state."""
        return cache(self._state)

    def _state(self, without: frozenset[int]) -> tuple[list[str], Function]:
        code = self.expressions.code
        kept = {f"v{slot}" for slot in code.needed([*self.computed(without), *self.counts.values()])}
        codes = {name: now for slot, (name, now) in self.expressions.memory.state.items() if slot in kept}
        codes = self.codes("feature", without) | self.codes("progress", without) | codes
        return list(codes), code.function(tuple_of(codes.values()))

    @cached_property
    def count(self) -> Function:
        """Gives, for each count, what the last step adds to it."""
        return self.expressions.code.function(tuple_of(f"0 + {code}" for code in self.counts.values()))

    @cached_property
    def _action_names(self) -> dict[int, str]:
        # Where names overlap, the narrowest wins, and among equals the first.
        named = self.conditions.fixed_ids(self.world.actions) if self.conditions else self.actions
        widest_first = sorted(named.items(), key=lambda item: len(item[1]))[::-1]
        return {id_: str(action) for action, ids in widest_first for id_ in ids}

    def action_name(self, id_: int) -> str:
        """Such as `move(up)`; the id itself if it has no name."""
        return self._action_names.get(id_, str(id_))

    @property
    def reads_ram(self) -> bool:
        """Whether a decision depends on an Atari console's RAM."""
        return self.reads("block(entry(info", self.computed()) is not None

    @cached_property
    def reads_raw_obs(self) -> bool:
        """Whether a decision depends on the unwrapped observation."""
        return self.reads("raw_obs", self.computed()) is not None

    @cached_property
    def counts_raw_obs(self) -> bool:
        return self.reads("raw_obs", list(self.counts.values())) is not None

    @property
    def reads_obs(self) -> bool:
        return any(self.reads(f"{reader}(obs", self.computed()) for reader in ("block", "entry"))

    def reads(self, text: str, codes: list[str]) -> Span | None:
        """The first place where `codes` depend on a step that holds `text`."""
        code = self.expressions.code
        return next((code.spans[s] for s in code.needed(codes) if text in code.steps[s]), None)


def _describe(speaker: Speaker) -> RuleInfo:
    span = speaker.node.span
    if isinstance(speaker, asp.Block):
        advises, forbids = bool(speaker.derives("advise")), bool(speaker.derives("forbid"))
        return RuleInfo(span.line, span.text, "asp", advises, forbids)
    assert speaker.kind != "derived"
    forbids = speaker.kind == "shield"
    return RuleInfo(span.line, f"{span.text}.", speaker.kind, not forbids, forbids)


@lru_cache(maxsize=16)
def load_program(name: str, text: str | None, world: World, overrides: Overrides = ()) -> Program:
    """Parse and check `text`, which is None for the vocabulary alone."""
    source = make_source(name, text or "")
    nodes = parse(source)
    if text is not None and not nodes:
        remedy = "a rule reads `ACTION if CONDITION.`, and `kbrl init` writes a file to start from"
        raise mistake("the rule file is empty", Span(source, 0, 1), help=remedy)
    vocabulary = parse(make_source(*world.vocabulary)) if world.vocabulary else []
    mistakes = Mistakes()
    expressions = builtins.ExpressionsWithBuiltins(Names(world.name), world, dict(overrides))
    expressions.counting = {
        part for node in nodes if isinstance(node, syntax.Feature | syntax.Potential) for part in node.walk()
    }
    defining = [node for node in nodes if not isinstance(node, syntax.Feature) or node.defines]
    expressions.names.release_constants(nodes)
    declarations.declare(expressions, vocabulary, defining, mistakes)
    meanings = declarations.action_meanings(expressions, mistakes)
    blocks = asp.read_blocks(
        [node for node in nodes if isinstance(node, syntax.AspBlock)], _words(expressions)
    )
    checker = RuleChecker(expressions, mistakes, has_asp=bool(blocks))
    rules = check_rules(nodes, blocks, checker)
    used = checker.observations.used.values()
    clouds = check_clouds(expressions, nodes, mistakes)
    counts = check_counts(expressions, nodes, mistakes)
    quantities = check_quantities(expressions, nodes, mistakes)
    expressions.memory.settle(mistakes)
    stateful = [(each.value.code, each.node.span) for each in used]
    stateful += [(" ".join(each.inputs), each.node.span) for each in clouds]
    stateful += [(" ".join(each.codes.values()), each.node.span) for each in quantities]
    actions, conditions = act.resolve(expressions, meanings, stateful, mistakes)
    program = Program(
        source=source,
        expressions=expressions,
        actions=actions,
        conditions=conditions,
        rules=rules,
        blocks=blocks,
        clouds=CloudRules(clouds, world.actions),
        observed=[each for each in used if each.value.known is None],
        facts=[each for each in used if each.value.known is not None],
        counts=counts,
        fallback=declarations.fallback(expressions, nodes, actions, conditions is not None, mistakes),
        quantities={~at: each for at, each in enumerate(quantities)},
    )
    for outcome, code in OUTCOMES.items():
        with mistakes.collect():
            if span := program.reads(code, program.computed()):
                remedy = "a rule speaks before the step, from `obs`, `info` and memory"
                raise mistake(f"only a `count` can read `{outcome}`", span, help=remedy)
    mistakes.raise_any()
    if overrides:
        check_overrides(expressions, program.constants)
    return program


def _words(expressions: Expressions) -> set[object]:
    patterns = [member.pattern for member in expressions.names.of_kind("fluent", "action")]
    return {word for pattern in patterns for word in pattern.args or [pattern.name]}
