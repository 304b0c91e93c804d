"""Tables and sets of constants."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kbrl_cli.knowledge.checking.values import Kind, Value, Values, described, index_code
from kbrl_cli.knowledge.diagnostics import Span, did_you_mean, listing, mistake
from kbrl_cli.knowledge.parsing import syntax


@dataclass(frozen=True)
class ConstantTable:
    """`[a, b]`, `{a, b}` or `{key: a, other: b}`, whose items are all values or all tables of one depth."""

    items: tuple[Value | ConstantTable, ...]
    keys: tuple[Value, ...]
    is_set: bool
    picked: str | None = None
    """If the state picks it from a larger table: its code. `items` are then those of all the candidates."""

    @staticmethod
    def of(node: syntax.Collection, items: list[Value | ConstantTable], keys: list[Value]) -> ConstantTable:
        for part, value in zip((*node.items, *node.keys), (*items, *keys), strict=True):
            if value.picked if isinstance(value, ConstantTable) else value.known is None:
                remedy = "for values that change, write a family: `let name(I) := ... for I in 0..9`"
                raise mistake("a table holds constants", part.span, "this depends on the state", remedy)
        for part, item in zip(node.items, items, strict=True):
            if _form(item) != _form(items[0]):
                label = f"this is {_form(item)}; the first is {_form(items[0])}"
                raise mistake("a table's items must be of one kind", part.span, label)
        seen = set()
        for part, key in zip(node.keys, keys, strict=True):
            if key.known in seen:
                raise mistake(f"the key `{part.span.text}` is given twice", part.span)
            seen.add(key.known)
        return ConstantTable(tuple(items), tuple(keys), node.is_set)

    @cached_property
    def data(self) -> Any:
        """What generated code indexes."""
        items = [item.data if isinstance(item, ConstantTable) else item.known for item in self.items]
        return (
            {(key.known,): item for key, item in zip(self.keys, items, strict=True)}
            if self.keys
            else tuple(items)
        )

    @property
    def contents(self) -> tuple[Value | ConstantTable, ...]:
        """What `in` and `for` go through: as in Python, the keys if it has any."""
        return self.keys or self.items

    def code(self, values: Values) -> str:
        return self.picked or values.code.constant(self.data)

    def at(self, values: Values, key: Value, span: Span, from_end: bool) -> Value | ConstantTable:
        if self.is_set:
            raise mistake("a set cannot be indexed", span, help="write a table `[a, b]`, or use `in`")
        if key.kind == "condition" and not self.keys:
            raise mistake("an index must be a number or a key", span, "this is true or false")
        if self.keys and not key.raw and key.kind not in {each.kind for each in self.keys}:
            raise mistake(f"this table's keys are not {described(key)}", span, help=self._choices())
        if self.picked is None and key.known is not None:
            if not self.keys:
                return self.items[int(index_code(key, len(self.items), span, from_end))]
            for each, item in zip(self.keys, self.items, strict=True):
                if each.known == key.known:
                    return item
            remedy = did_you_mean(str(key.known), (str(each.known) for each in self.keys)) or self._choices()
            raise mistake(f"the table has no key `{key.known}`", span, help=remedy)
        table = self.code(values)
        if self.keys:
            return self._any_item(values.code.slot(f"member({table}, {key.raw or key.code})", span))
        if key.kind == "constant":
            raise mistake("a number is needed here", span, "this is text")
        return self._any_item(
            values.code.slot(f"{table}[position({key.code}, len({table}), {from_end})]", span)
        )

    def _any_item(self, code: str) -> Value | ConstantTable:
        first = self.items[0]
        if isinstance(first, ConstantTable):
            rows = [row for row in self.items if isinstance(row, ConstantTable)]
            items = tuple(dict.fromkeys(item for row in rows for item in row.items))
            keys = tuple(dict.fromkeys(key for row in rows for key in row.keys))
            return replace(first, items=items, keys=keys, picked=code)
        kind: Kind = first.kind
        texts = frozenset(item.known for item in self.items if isinstance(item, Value))
        return Value(kind, code, options=texts if kind == "constant" else None)

    def _choices(self) -> str:
        return f"choose from {listing(each.known for each in self.keys)}"


def _form(item: Value | ConstantTable) -> str:
    if isinstance(item, Value):
        return described(item)
    whole = "a set" if item.is_set else "a table with keys" if item.keys else "a table"
    return f"{whole}, each of whose items is {_form(item.items[0])}"
