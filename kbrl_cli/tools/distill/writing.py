"""The text of a distilled or an amended rule file. What is kept of the user's own stays as they wrote it."""

import re
from collections.abc import Mapping, Sequence

from kbrl_cli.knowledge.checking.program import load_program
from kbrl_cli.knowledge.diagnostics import RuleError
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.parser import parse
from kbrl_cli.knowledge.parsing.source import make_source
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.runs.settings import Knowledge
from kbrl_cli.tools.distill.conditions import CandidateConditions, number_text
from kbrl_cli.tools.distill.outline import Outline
from kbrl_cli.tools.distill.playing import Chains, Place

_REST_OF_LINE = re.compile(r"[ \t]*\.?(?P<comment>[ \t]*[%#].*)?")
_ENDS_THE_LINE = re.compile(r"[ \t]*([%#\n]|\Z)")
_COMMENT_COLUMN = 72


class RuleWriter:
    def __init__(
        self, knowledge: Knowledge, rules: Rules, outline: Outline, conditions: CandidateConditions
    ) -> None:
        self._program, self._outline, self._conditions = rules.program, outline, conditions
        self._original = knowledge.rules_text or ""
        # The spans count in this text too, which still has the user's own punctuation.
        self._text = self._original.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._nodes = parse(self._program.source)
        starts = {at: speaker.node.span.start for at, speaker in enumerate(self._program.speakers)}
        self._starts = starts | {at: each.node.span.start for at, each in self._program.quantities.items()}
        self._off = {self._starts[at] for at in knowledge.without if at in self._starts}
        self._constants = knowledge.constants
        self._retired: set[int] = set()

    def retire(self, chains: Chains, position: int) -> bool:
        """Write as a comment a rule that fired until exceptions came above it, if the file then loads."""
        pairs = zip(self._outline.chains, chains, strict=True)
        if position not in self._outline.fired or not any(
            new and position in own.positions for own, new in pairs
        ):
            return False
        self._retired.add(self._starts[position])
        try:
            load_program("", self.write(chains, [], {}), self._program.world)
        except RuleError:  # a derived fluent would be left unused
            self._retired.remove(self._starts[position])
        return self._starts[position] in self._retired

    def rules(self, chains: Chains) -> dict[Place, str]:
        """Each new rule as a statement."""
        found = {}
        for at, chain in enumerate(chains):
            for place, (choice, conditions) in enumerate(chain):
                body = " & ".join(map(self._conditions.text, conditions))
                name = self._outline.actions[choice].name
                found[at, place] = f"{'else ' * bool(place)}{name}{' if ' * bool(body)}{body}."
        return found

    def write(self, chains: Chains, header: Sequence[str], remarks: Mapping[Place, str]) -> str:
        """`header` has the lines of the first comment, and `remarks` a comment for each rule."""
        rules = self.rules(chains)
        width = max((len(text) for text in rules.values() if len(text) <= _COMMENT_COLUMN), default=0)
        blocks = [
            "\n".join(
                f"{text:{width}}   % {remarks.get(place, '')}"
                for place, text in rules.items()
                if place[0] == at
            )
            for at in range(len(chains))
        ]
        used = [self._outline.actions[clause.choice] for chain in chains for clause in chain]
        definitions = list(dict.fromkeys(action.definition for action in used if action.definition))
        definitions += self._settings_of_the_vocabulary()
        top = "\n".join(f"% {' '.join(line.split())}" for line in header)
        if not self._outline.amends:
            kept = self._kept([*rules.values(), *definitions])
            return _paragraphs(top, *kept[:1], "\n".join(definitions), *kept[1:], *blocks)
        text = _paragraphs(top, "\n".join(definitions), *self._amended(blocks))
        return text.replace("\n", "\r\n") if "\r\n" in self._original else text

    def _amended(self, blocks: list[str]) -> list[str]:
        """The user's text with each block above its chain, and any block that has no chain."""
        edits: dict[int, tuple[int, str]] = {}  # from a start to an end, and what replaces that stretch
        for node in self._nodes:
            start, end = node.span.start, self._end(node)
            if (changed := self._statement(node)) != self._text[start:end]:
                edits[start] = end, changed
        nodes = {node.span.start: node for node in self._nodes}
        loose = []
        for chain, block in zip(self._outline.chains, blocks, strict=True):
            starts = [self._starts[at] for at in chain.positions]
            if block and not starts:
                loose.append(block)
            for start in starts if block else ():
                gap = "\n" * bool(re.search(r"^[^%#\n].*\n\Z", self._text[:start], re.MULTILINE))
                above = f"{gap}{block}\n" if start == starts[0] else ""
                if start in self._retired:
                    end = self._end(nodes[start])
                    comment = "% Replaced by the exceptions above: " + self._text[start:end].replace(
                        "\n", "\n% "
                    )
                    edits[start] = end, above + comment + "\n" * (not _ENDS_THE_LINE.match(self._text, end))
                else:
                    edits[start] = start, above + "else " * (not getattr(nodes[start], "is_else", False))
        text = self._text
        for start, (end, new) in sorted(edits.items(), reverse=True):
            text = text[:start] + new + text[end:]
        return [text.rstrip("\n"), *loose]

    def _kept(self, new: list[str]) -> list[str]:
        """The definitions that are still read, and then the shield with all else that is not advice."""
        program = self._program
        nodes = [node for node in self._nodes if node.span.start not in self._off]
        advice = {rule.node.span.start for rule in program.rules if rule.kind == "advice"}
        derived = {rule.node.span.start for rule in program.rules if rule.kind == "derived"}
        shields_in_asp = any(block.derives("forbid") for block in program.blocks)
        in_asp = {each.pattern.name for b in program.blocks for each in b.derives("holds") if each.pattern}
        needed: list[syntax.Node] = []
        optional: dict[syntax.Node, set[str]] = {}  # kept if one of these names is read
        for node in [
            *nodes,
            *(parse(make_source(*program.world.vocabulary)) if program.world.vocabulary else []),
        ]:
            is_own = node.span.source is program.source
            if isinstance(node, syntax.When | syntax.CloudDeclaration) or (
                is_own and node.span.start in advice
            ):
                continue
            if isinstance(node, syntax.Declaration) and node.keyword in ("let", "fluent", "action"):
                optional[node] = {node.head.name}
            elif isinstance(node, syntax.Rule) and node.span.start in derived:
                optional[node] = _words(node.head.span.text.partition("(")[0])
            elif isinstance(node, syntax.AspBlock) and not shields_in_asp:
                optional[node] = in_asp
            else:
                needed.append(node)
        words = _words(" ".join([*new, *(node.span.text for node in needed)]))
        # A block can read any action through `is_action`.
        while more := [
            node
            for node, names in optional.items()
            if node not in needed and (names & words or ("is_action" in words and _is_action(node)))
        ]:
            needed += more
            words |= _words(" ".join(node.span.text for node in more))
        kept = [node for node in nodes if node in needed]
        names = [node for node in kept if isinstance(node, syntax.Declaration) and node in optional]
        return ["\n".join(map(self._line, some)) for some in (names, [n for n in kept if n not in names])]

    def _line(self, node: syntax.Node) -> str:
        rest = _REST_OF_LINE.match(self._text, node.span.end)
        assert rest is not None
        statement = self._statement(node)
        if isinstance(node, syntax.AspBlock):  # it is kept for its shield, so its advice must not count
            statement = re.sub(r"\badvise(?=\s*[(/])", "advised_before", statement)
        return statement + (rest["comment"] or "")

    def _statement(self, node: syntax.Node) -> str:
        """As written, but for a constant that the run has set."""
        if (
            isinstance(node, syntax.Declaration)
            and node.keyword == "let"
            and node.head.span.text in self._constants
        ):
            return self._constant(node.head.name)
        return self._text[node.span.start : self._end(node)]

    def _end(self, node: syntax.Node) -> int:
        stop = re.compile(r"\s*[.。]").match(self._text, node.span.end)
        return stop.end() if stop else node.span.end

    def _settings_of_the_vocabulary(self) -> list[str]:
        own = {node.head.span.text for node in self._nodes if isinstance(node, syntax.Declaration)}
        return [self._constant(name) for name in self._constants if name not in own]

    def _constant(self, name: str) -> str:
        return f"let {name} := {number_text(self._constants[name])}."


def _is_action(node: syntax.Node) -> bool:
    return isinstance(node, syntax.Declaration) and node.keyword == "action"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
