"""Grounds a program, first in the sandbox unless it is plainly small."""

from kbrl_cli.knowledge import limits, sandbox
from kbrl_cli.knowledge.checking.asp import grounding_error
from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.checking.terms import CheckedRule, Operation, VariableComparison
from kbrl_cli.knowledge.clingo_api import ClingoError, Solver
from kbrl_cli.knowledge.diagnostics import Span, listing, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.solving.translate import Line, externals

_PLAINLY_SMALL = 300_000  # conditions in all instances of all rules: well under a second to ground


def ground(program: Program, lines: list[Line], stoppable: bool = False) -> Solver:
    """A solver for `lines`, which are the translation of `program` with any additions."""
    text, spans = "\n".join(text for text, _ in lines), [span for _, span in lines]
    sizes = _sizes(program)
    blame = max(sizes, key=sizes.__getitem__, default=Span(program.source, 0, 1))
    try:
        if sum(sizes.values()) > _PLAINLY_SMALL:
            _try_in_sandbox(program, text, blame)
        seconds = limits.SOLVING_SECONDS if stoppable or may_search(program) else None
        return Solver(text, externals(program), limits.CONFLICTS, seconds)
    except ClingoError as error:
        raise grounding_error(error.args[0], spans, blame) from None


def may_search(program: Program) -> bool:
    """If not, every state has exactly one stable model, which clingo finds without a choice."""
    conditions = [
        condition for rule in program.rules if rule.kind == "derived" for condition in rule.conditions
    ]
    derived = [c for c in conditions if not c.observed and not isinstance(c.claim, bool)]
    return bool(program.blocks) or any(c.negated or c.in_default for c in derived)


def _try_in_sandbox(program: Program, text: str, blame: Span) -> None:
    (answer,) = sandbox.run("try_grounding", [text], blame)
    if "messages" in answer:
        raise ClingoError(*answer["messages"])
    for predicate, action in answer["result"]:
        mentions = [mention for block in program.blocks for mention in block.derives(predicate)]
        mentions.sort(key=lambda each: not each.pattern or each.pattern.name != action.partition("(")[0])
        remedy = f"the actions are {listing(program.actions)}, and `is_action/1` holds for each"
        raise mistake(f"there is no action `{action}`", mentions[0].span, "this can stand for it", remedy)


def _sizes(program: Program) -> dict[Span, float]:
    """For each statement, an upper bound on the size of its ground form."""
    families = program.expressions.names.families.values()
    constants = len({constant for family in families for _, constant in family.patterns.constants})
    constants += sum(map(len, {tuple(values) for rule in program.rules for _, values in rule.ranges}))
    constants += len({arg for each in (*program.observed, *program.facts) for arg in each.pattern.args[1:]})
    sizes = {block.node.span: float("inf") for block in program.blocks}
    return sizes | {rule.node.span: _size(rule, max(constants, 1)) for rule in program.rules}


def _size(rule: CheckedRule, constants: int) -> float:
    computed = any(isinstance(arg, Operation) for arg in rule.head.args) or any(
        isinstance(c.claim, VariableComparison) and "==" in c.claim.operators for c in rule.conditions
    )
    if rule.kind == "derived" and computed:
        return float("inf")  # it can make new integers, perhaps without end
    uses = [use.name for use in rule.node.walk() if isinstance(use, syntax.Variable)]
    variables = len({*uses, *(variable for variable, _ in rule.ranges)}) + uses.count("_")
    return (1 + len(rule.conditions)) * constants ** min(variables, 30)
