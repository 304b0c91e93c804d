"""Cuts a file into statements, and finds the keywords among their words."""

import re
from collections.abc import Iterator

from lark import Lark, Token

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.diagnostics import Diagnostic, LimitError, Mistakes, Source, Span, mistake
from kbrl_cli.knowledge.parsing.syntax import AspBlock

_RESERVED = {word: word.upper() for word in ("if", "default", "then", "and", "or", "not", "mod", "for")}
_RESERVED |= {"true": "TRUTH", "false": "TRUTH"}
OPENERS = ("let", "fluent", "action", "count", "cloud", "when", "fallback")
# These start a statement only before such a token, where no name could stand.
_OPENS_BEFORE = {"feature": ("NAME", "VARIABLE"), "progress": ("DEFINE",)}
_OPENS_BEFORE["else"] = ("NAME", "VARIABLE", "MINUS", "NOT")
DEFINERS = {"LET", "FLUENT", "ACTION", "COUNT", "FEATURE", "PROGRESS"}
_CONTINUES = {"IF", "DEFAULT", "THEN", "AND", "COMMA", "OR", "FOR"}
_ENDS_OPERAND = {"NAME", "VARIABLE", "NUMBER", "RPAR", "RSQB"}
_ENDS_VALUE = _ENDS_OPERAND | {"STRING", "TRUTH", "RBRACE"}
_MAY_END = _ENDS_VALUE | {"OTHER", "COLON"}
_DEPTH = {"LPAR": 1, "LSQB": 1, "LBRACE": 1, "RPAR": -1, "RSQB": -1, "RBRACE": -1}

_DIRECTIVE = re.compile(
    r"#(include|script|show|const|program|external|minimi[sz]e|maximi[sz]e|defined|theory|edge|heuristic|project)\b"
)
_REMAINDER = re.compile(r"%\s*([0-9]+|[A-Za-z]\w*)\s*(\.?\s*($|[%#])|[-+*/<>=&,)\]]|!=|(and|or|for)\b)")
_ELSE_AS_NAME = re.compile(r"\belse\s*:=|([-&,(∧¬]|\b(if|and|not|default))[ \t]*else\b")
_ASP_START = re.compile(r"""[%#].*|"[^"\n]*"|'[^'\n]*'|(?P<asp>\basp\s*\{)""", re.IGNORECASE)
_IN_ASP = re.compile(r'(?P<comment>%\*(?s:.*?)(\*%|\Z)|%.*)|"(\\.|[^"\\\n])*"?|[{}]')


def span_of(token: Token, source: Source) -> Span:
    start = token.start_pos or 0
    return Span(source, start, start + len(token))


def lift_asp_blocks(source: Source) -> tuple[str, list[AspBlock]]:
    """The text with a full stop and spaces in place of each `asp` block, and the blocks."""
    text, kept, blocks, done = source.text, [], [], 0
    match = _ASP_START.search(text)
    while match:
        end = match.end()
        if match["asp"]:
            blocks.append(block := _asp_block(source, match.start(), end))
            end = block.span.end
            kept.append(text[done : match.start()] + ".".ljust(end - match.start()))
            done = end
        match = _ASP_START.search(text, end)
    return "".join(kept) + text[done:], blocks


def _asp_block(source: Source, start: int, inside: int) -> AspBlock:
    depth, code, done = 1, [], inside
    for match in _IN_ASP.finditer(source.text, inside):
        if match["comment"]:
            code.append(source.text[done : match.start()] + re.sub(".", " ", match[0]))
            done = match.end()
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            code.append(source.text[done : match.start()])
            return AspBlock(Span(source, start, match.end()), "".join(code), inside)
    raise mistake("this `asp` block is never closed", Span(source, start, inside), help="end it with `}`")


def statements(lark: Lark, text: str, source: Source, mistakes: Mistakes) -> Iterator[list[Token]]:
    """The tokens of each statement: up to a full stop, or a line end where nothing continues."""
    numbers = set(re.findall(r"\b(?:let|feature)[ \t]+(\w+)", text, re.IGNORECASE))
    current: list[Token] = []
    depth, new_line, unanswered = 0, False, 0  # the last is the `if`s that have no `else` yet
    lone_words = {*OPENERS, *(() if _ELSE_AS_NAME.search(source.text) else ("else",))}
    for count, token in enumerate(lark.lex(text)):
        if count > limits.TOKENS:
            message = f"the file is too long: the limit is {limits.TOKENS:,} words and signs"
            raise LimitError(Diagnostic(message, span_of(token, source), "reached here"))
        if token.type == "NEWLINE":
            new_line = True
        elif token.type == "COMMENT":
            with mistakes.collect():
                _check_comment(token, source, not new_line and _may_be_divided(current), numbers)
        else:
            if token.type in ("NAME", "VARIABLE"):
                token.type = _RESERVED.get(token.lower(), token.type)
            line_ended = new_line and depth <= 0 and token.type not in _CONTINUES
            if token.lower() == "else" and len(current) > 1 and current[-1].type in _ENDS_VALUE:
                if depth > 0 or unanswered > (current[0].type not in DEFINERS):  # a rule's own `if` has none
                    token.type, line_ended = "ELSE", False
                elif current[0].type not in DEFINERS:
                    line_ended = True
            if current and (token.type == "STOP" or (line_ended and _may_end(current, lone_words))):
                yield current
                current, depth, unanswered = [], 0, 0
            if token.type != "STOP":
                current.append(token)
                _find_keyword(current)
                depth += _DEPTH.get(token.type, 0)
                if depth == 0:
                    unanswered += (token.type == "IF") - (token.type == "ELSE")
            new_line = False
    if current:
        yield current


def _may_end(tokens: list[Token], openers: set[str]) -> bool:
    lone_opener = len(tokens) == 1 and tokens[0].lower() in openers
    return tokens[-1].type in _MAY_END and not lone_opener


def _may_be_divided(tokens: list[Token]) -> bool:
    """Whether they end in something that a remainder may be wanted of. A lone number is not."""
    types = [token.type for token in tokens[-2:]]
    return (
        bool(types)
        and types[-1] in _ENDS_OPERAND
        and types not in (["DEFINE", "NUMBER"], ["COMPARE", "NUMBER"])
    )


def _find_keyword(tokens: list[Token]) -> None:
    """Retype the words that are keywords only in their place, now that the last token is known."""
    if len(tokens) == 1:
        return
    first, before, token = tokens[0], tokens[-2], tokens[-1]
    word = token.lower()
    if len(tokens) == 2:
        opens = token.type not in ("LPAR", "IF", "DEFAULT") or (first.lower(), word) == ("when", "(")
        if (opens and first.lower() in OPENERS) or token.type in _OPENS_BEFORE.get(first.lower(), ()):
            first.type = first.upper()
    elif word == "in" and before.type == "NOT" and tokens[-3].type in _ENDS_VALUE:
        tokens[-2:] = [before.update("NOT_IN")]
    elif (
        (word == "in" and before.type in _ENDS_VALUE)
        or (word == "is" and first.type == "WHEN")
        or (word == "action" and before.type == "THEN")
        or (word == "open" and first.type == "CLOUD" and before.type == "RPAR")
    ):
        token.type = word.upper()


def _check_comment(token: Token, source: Source, after_operand: bool, numbers: set[str]) -> None:
    span = span_of(token, source)
    if directive := _DIRECTIVE.match(token):
        remedy = "put it in an `asp { ... }` block, or start a comment with `# `"
        if directive[1] in ("include", "script"):
            remedy = "a rule file cannot run code or read other files"
        span = Span(source, span.start, span.start + directive.end())
        raise mistake(f"`{directive[0]}` is a clingo directive", span, "not allowed here", remedy)
    divisor = match[1] if after_operand and (match := _REMAINDER.match(token)) else ""
    if divisor.isdigit() or divisor in numbers or (len(divisor) == 1 and divisor.isupper()):
        raise mistake(
            "`%` starts a comment",
            span,
            "this is not read",
            f"for a remainder, write `mod {divisor}`; for a comment, put a full stop before it",
        )
