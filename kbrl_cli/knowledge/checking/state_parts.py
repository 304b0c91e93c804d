"""The parts of the state that expressions read, and their indices."""

from dataclasses import dataclass, replace

import numpy as np

from kbrl_cli.knowledge.checking.codegen import Code
from kbrl_cli.knowledge.checking.values import Value, index_code, untyped
from kbrl_cli.knowledge.diagnostics import Span, did_you_mean, listing, mistake
from kbrl_cli.knowledge.world import Array, Layout, Record

_TEXT = Array((), "str")
_QUICK = {"float32": "x", "float64": "x", "uint8": "x.tobytes()"}
"""For a vector `x` that is as its space says, what is quickest to index."""
_SHORT, _LONG = 16, 1024  # numbers, up to which it pays to convert a whole vector to floats, or to bytes


@dataclass(frozen=True, slots=True)
class StatePart:
    """`obs`, `raw_obs`, `ram` or `info` with the keys given so far. With enough keys it is a value."""

    code: str
    layout: Layout
    """None if no space describes it, so that its keys and its type are checked as it is read."""
    keys: tuple[str, ...] = ()
    quick: str | None = None
    """`code` without its checks."""

    def at(self, key: Value, span: Span, from_end: bool = False) -> StatePart:
        if key.kind == "condition":
            raise mistake("an index must be a number or a key", span, "this is true or false")
        if self.layout is None:
            code = f"FromEnd(whole({key.code}))" if from_end else key.raw or key.code
            return replace(self, keys=(*self.keys, code))
        if isinstance(self.layout, Record):
            parts, known = dict(self.layout.parts), key.known
            if from_end and known is not None and known < 0 and 0 in parts:
                known += len(parts)
            if known not in parts:
                remedy = did_you_mean(str(key.known), map(str, parts)) or f"choose from {listing(parts)}"
                raise mistake(f"the observation has no part `{span.text}`", span, help=remedy)
            return StatePart(
                f"{self.code}[{key.code if key.kind == 'constant' else int(known)}]", parts[known]
            )
        if len(self.keys) == len(self.layout.shape):
            held = "text" if self.layout == _TEXT else "a single number"
            raise mistake("one index too many", span, f"what it indexes is {held}", "leave the index out")
        size = self.layout.shape[len(self.keys)]
        return replace(self, keys=(*self.keys, index_code(key, size, span, from_end)))

    def read(self, code: Code, span: Span) -> Value:
        keys = ", ".join(self.keys)
        if self.layout is None and (keys or self.code != "info"):
            return untyped(code, self.whole(code, span), span)
        if self.layout == _TEXT:
            return Value("constant", self.whole(code, span))
        if isinstance(self.layout, Array) and len(self.keys) == len(self.layout.shape):
            return self._element(code, self.layout, span)
        if isinstance(self.layout, Array):
            missing = self.layout.shape[len(self.keys) :]
            label, example = f"an array of shape {missing}", "[0]" * len(missing)
        elif isinstance(self.layout, Record):
            keys_here = [key for key, _ in self.layout.parts] or [0]
            label, example = f"it has the parts {listing(keys_here)}", f"[{keys_here[0]!r}]".replace("'", '"')
        else:
            label, example = "a dictionary", '["key"]'
        raise mistake(f"`{span.text}` is not a single number", span, label, f"write `{span.text}{example}`")

    def whole(self, code: Code, span: Span) -> str:
        """The code of all that this holds, as the environment gave it."""
        keys = ", ".join(self.keys)
        if isinstance(self.layout, Array) and self.layout != _TEXT:
            array = f"block({self.code}, {self.layout.shape}, {self.layout.dtype!r})"
            return code.slot(f"asarray({array})[{keys or '...'}]", span)
        slot = code.slot(f"entry({self.code}, {keys})", span)
        if all(key.startswith("constants[") and key.count("[") == 1 for key in self.keys):
            code.speed_up(slot, self.code + "".join(f"[{key}]" for key in self.keys))
        return slot

    def _element(self, code: Code, layout: Array, span: Span) -> Value:
        keys, reading = ", ".join(self.keys), f"block({self.code}, {layout.shape}, {layout.dtype!r})"
        array, wide = code.slot(reading, span), None
        if len(layout.shape) == 1 and layout.shape[0] <= _LONG and layout.dtype in _QUICK:
            source, dtype = self.quick or self.code, code.constant(np.dtype(layout.dtype))
            as_declared = (
                f"type(x := {source}) is ndarray and x.dtype is {dtype} and x.shape == {layout.shape}"
            )
            code.speed_up(array, f"{_QUICK[layout.dtype]} if {as_declared} else {reading}")
            if layout.dtype == "float32" and layout.shape[0] <= _SHORT:
                floats = code.slot(f"widened({reading})", span)
                code.speed_up(floats, f"x.tolist() if {as_declared} else widened({reading})")
                wide = code.slot(f"{floats}[{keys}]", span), code.slot(f"type({floats}) is list", span)
        return Value("number", code.slot(f"{array}[{keys or '()'}]", span), binary=layout.binary, wide=wide)
