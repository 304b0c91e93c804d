"""Checks `asp` blocks: what they may say, and which fluents and actions they name."""

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from kbrl_cli.knowledge import sandbox
from kbrl_cli.knowledge.checking.rule_checker import RuleChecker
from kbrl_cli.knowledge.checking.terms import ANYTHING, Pattern
from kbrl_cli.knowledge.diagnostics import Mistakes, RuleError, Span, mistake
from kbrl_cli.knowledge.parsing.syntax import AspBlock, Atom

_ALLOWED = re.compile(r"#(count|sum|min|max|minimi[sz]e|maximi[sz]e|true|false|inf|sup|const|defined|show)")
_MESSAGE = re.compile(r"<\w+>:(\d+):(\d+)\S* \w+: (.*)", re.DOTALL)


@dataclass(frozen=True)
class Mention:
    """The argument of a `holds`, `advise` or `forbid`. Its pattern is None if it is a bare variable."""

    predicate: str
    in_head: bool
    pattern: Pattern | None
    span: Span

    @property
    def atom(self) -> Atom:
        """A stand-in for the messages that the checks of BC rules give."""
        assert self.pattern is not None
        return Atom(
            self.span, self.pattern.name, tuple(Atom(self.span, str(arg)) for arg in self.pattern.args)
        )


@dataclass
class Block:
    kind: ClassVar[Literal["asp"]] = "asp"
    node: AspBlock
    statements: list[tuple[str, Span]] = field(default_factory=list)
    """Each on one line. A `#show` is left out, since it would change the answer."""
    mentions: list[Mention] = field(default_factory=list)

    def derives(self, *predicates: str) -> list[Mention]:
        return [each for each in self.mentions if each.in_head and each.predicate in predicates]


def read_blocks(nodes: list[AspBlock], constants: set[Any]) -> list[Block]:
    """`constants` are those of the declared names, which a `#const` must not replace."""
    if not nodes:
        return []
    mistakes = Mistakes()
    for node in nodes:
        with mistakes.collect():
            _check_text(node)
    mistakes.raise_any()
    answers = sandbox.run("read_statements", [node.code for node in nodes], nodes[0].span)
    replaced = {each["constant"] for answer in answers for each in answer.get("result", ())}
    blocks = [Block(node) for node in nodes]
    for block, answer in zip(blocks, answers, strict=True):
        with mistakes.collect():
            if "messages" in answer:
                raise _syntax_error(block.node, answer["messages"][0])
            for statement in answer["result"]:
                _add(block, statement, constants, replaced)
    mistakes.raise_any()
    return blocks


def _check_text(node: AspBlock) -> None:
    """Before clingo sees it, because its parser already opens the file of an `#include`."""
    for match in re.finditer(r"#\w*|@\s*\w+(?=\s*\()|[^\t\n -~]", node.code):
        span = Span(node.span.source, node.offset + match.start(), node.offset + match.end())
        if match[0][0] == "@":
            raise mistake("an `asp` block cannot call a function", span, help="a rule file cannot run code")
        if match[0][0] != "#":
            raise mistake("clingo text is ASCII, apart from its `%` comments", span)
        if not _ALLOWED.fullmatch(match[0]):
            remedy = "in an `asp` block only `%` starts a comment, and only `#const` and `#defined` declare"
            if match[0] in ("#include", "#script"):
                remedy = "a rule file cannot run code or read other files"
            raise mistake(f"`{match[0]}` is not allowed in an `asp` block", span, help=remedy)


def _add(block: Block, statement: dict[str, Any], constants: set[Any], replaced: set[Any]) -> None:
    span = _span(block.node, *statement["place"])
    if statement["constant"] in constants:
        remedy = "give the `#const` another name"
        raise mistake(f"`{statement['constant']}` is already a name in this file", span, help=remedy)
    block.statements.append((statement["text"], span))
    for atom in statement["atoms"]:
        name, span = atom["name"], _span(block.node, *atom["place"])
        if name.startswith("kbrl_") or (name == "is_action" and atom["in_head"]):
            raise mistake(f"`{name}` is reserved", span, help="choose another name")
        if name not in ("holds", "advise", "forbid"):
            continue
        if len(atom["arguments"]) != 1:
            raise mistake(f"`{name}` takes one argument", span, help=f"write `{name}(name(X, Y))`")
        pattern = None
        if (shape := atom["arguments"][0]) and shape[0]:
            pattern = Pattern(
                shape[0], tuple(ANYTHING if a is None or a in replaced else a for a in shape[1:])
            )
        block.mentions.append(Mention(name, atom["in_head"], pattern, span))


def derive(block: Block, checker: RuleChecker) -> None:
    for mention in block.derives("holds"):
        with checker.mistakes.collect():
            if mention.pattern is None:
                raise mistake("a derived fluent needs a name", mention.span, help="write `holds(name(X))`")
            checker.derive(mention.pattern, mention.span)


def check_mentions(block: Block, checker: RuleChecker) -> None:
    for mention in block.mentions:
        with checker.mistakes.collect():
            if mention.predicate != "holds":
                if mention.pattern:
                    checker.action(mention.atom, mention.pattern)
            elif mention.pattern and not mention.in_head:
                checker.read(mention.atom, mention.pattern)
            elif not mention.in_head:
                checker.read_everything()


def _span(node: AspBlock, line: int, column: int, last_line: int, last_column: int) -> Span:
    starts = node.span.source.line_starts
    first = node.span.source.text.count("\n", 0, node.offset)

    def offset(line: int, column: int) -> int:
        start = node.offset if line == 1 else starts[min(first + line, len(starts)) - 1]
        return min(start + column - 1, node.span.end - 1)

    return Span(node.span.source, offset(line, column), offset(last_line, last_column))


def _syntax_error(node: AspBlock, message: str) -> RuleError:
    match = _MESSAGE.match(message)
    line, column, reason = (int(match[1]), int(match[2]), match[3].strip()) if match else (1, 1, message)
    span = _span(node, line, column, line, column + 1)
    if "EOF" in reason:
        span, reason = Span(span.source, node.span.end - 1, node.span.end), "syntax error, unexpected `}`"
    return mistake(
        f"clingo: {reason}", span, help="an `asp` block is in clingo's syntax, with every full stop"
    )


def grounding_error(message: str, spans: list[Span | None], otherwise: Span) -> RuleError:
    """One of clingo's messages about the whole program, at the author's statement. `spans` is by line."""
    match = _MESSAGE.match(message)
    span = (match and spans[int(match[1]) - 1]) or otherwise
    reason, _, detail = (match[3] if match else message).strip().partition(":\n")
    if unsafe := re.search(r"'(\w+)' is unsafe", detail):
        remedy = "use it in an atom that is not negated"
        return mistake(
            f"unsafe variable `{unsafe[1]}`", _find(unsafe[1], span), "nothing gives it a value", remedy
        )
    if reason.startswith("atom does not occur") and (name := re.search(r"\w+", detail)):
        remedy = f"check its spelling and number of arguments; a fluent is read as `holds({name[0]}...)`"
        return mistake(f"nothing derives `{name[0]}`", _find(name[0], span), help=remedy)
    if reason.startswith("operation undefined"):
        label = "for some values of its variables"
        return mistake("this divides by zero, or does arithmetic on a name", span, label)
    return mistake(f"clingo: {reason}", span)


def _find(word: str, span: Span) -> Span:
    match = re.compile(rf"\b{word}\b").search(span.source.text, span.start, span.end)
    return Span(span.source, *match.span()) if match else span
