"""From the generated code of conditions on `act` to formulas.

A formula is evaluated by the very code that the checker generated, so it rounds as any other expression does.
"""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kbrl_cli.knowledge.components.formulas import OPERATORS, Evaluator, Formula, component, compound, union
from kbrl_cli.knowledge.diagnostics import Span

ACT = "episode.act"
"""The code of the action's values."""

_COMPONENT = re.compile(r"episode\.act\[(\d+)\]")
_VARIABLE = re.compile(r"\b(?:v\d+|obs|info)\b")
_SYMBOLS: dict[type, str] = {
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Not: "not", ast.USub: "neg", ast.And: "and", ast.Or: "or"},
}


class Compiler:
    """`steps` are the code of `v0`, `v1`, ... and `spans` their places in the file.

    `run` gives the function that some source defines. That source may call `Fault(error, step)` for a value
    that raises when it is used, and `located(error, step)` for the error to raise.
    """

    def __init__(self, steps: Sequence[str], spans: Sequence[Span], run: Callable[[str], Any]) -> None:
        self._steps, self._spans, self._run = steps, spans, run
        self.parameters: dict[str, int] = {}
        """The code of each value that formulas read from the state, and its position."""
        self._scopes: dict[str, tuple[int, ...]] = {}
        for number, step in enumerate(steps):
            if scope := self.scope(step):
                self._scopes[f"v{number}"] = scope
        self._formulas: dict[str, Formula] = {}

    def scope(self, code: str) -> tuple[int, ...]:
        """The components that `code` reads."""
        through = [self._scopes.get(name, ()) for name in _VARIABLE.findall(code)]
        return union([map(int, _COMPONENT.findall(code)), *through])

    def formula(self, slot: str) -> Formula:
        """`slot` is the name of a step."""
        # In order, so that a long chain of definitions is no deep recursion.
        for name in self._inputs(slot, skip=self._formulas)[0]:
            number = int(name[1:])
            self._formulas[name] = self._tree(ast.parse(self._steps[number], mode="eval").body, number)
        return self._formulas.get(slot) or self._tree(ast.Name(slot), int(slot[1:]))

    def _inputs(self, code: str, skip: Iterable[str] = ()) -> tuple[list[str], list[str]]:
        """The steps that read `act` on which `code` depends, in order, and the parameters that they read."""
        steps, parameters, pending = set[str](), set[str](), [code]
        while pending:
            for name in _VARIABLE.findall(pending.pop()):
                if name not in self._scopes:
                    parameters.add(name)
                elif name not in steps and name not in skip:
                    steps.add(name)
                    pending.append(self._steps[int(name[1:])])
        return sorted(steps, key=lambda name: int(name[1:])), sorted(parameters)

    def _evaluator(self, code: str, step: int) -> Evaluator:
        steps, parameters = self._inputs(code)
        lines = [f" {name} = state[{self.parameters[name]}]" for name in parameters]
        for name in steps:
            if (formula := self._formulas[name]).op == "act":  # which cannot fail, and is never NaN
                lines.append(f" {name} = act[{formula.scope[0]}]")
                continue
            lines.append(f" try: {name} = {self._steps[int(name[1:])]}")
            lines.append(f" except Exception as error: {name} = Fault(error, {name[1:]})")
        # A Fault raises on any use.
        lines += [f" try: return result.fail() if isinstance(result := {code}, Fault) else result"]
        lines += [f" except Exception as error: raise located(error, {step}) from None"]
        return self._run("\n".join(["def generated(act, state):", *lines]).replace(ACT, "act"))

    def _tree(self, node: ast.expr, step: int) -> Formula:
        if isinstance(node, ast.Name) and node.id in self._scopes:
            return self._formulas[node.id]
        code = ast.unparse(node)
        if match := _COMPONENT.fullmatch(code):
            return component(int(match[1]))
        names = _VARIABLE.findall(code)
        reads = union(
            self._formulas[name].reads
            if name in self._scopes
            else [self.parameters.setdefault(name, len(self.parameters))]
            for name in names
        )
        scope = self.scope(code)
        inner = self._structure(node, step) if scope else None
        if inner is not None and inner.op == "act":
            return inner
        as_written = partial(self._evaluator, code, step)
        if inner is None:
            return Formula("", scope, as_written, reads=reads, span=self._spans[step])
        return replace(inner, build=as_written, span=self._spans[step])

    def _structure(self, node: ast.expr, step: int) -> Formula | None:
        def of(op: str, *operands: ast.expr, apply: Callable[..., Any] | None = None) -> Formula:
            return compound(op, *(self._tree(each, step) for each in operands), apply=apply)

        match node:
            case ast.IfExp(test=ast.Compare(left=ast.NamedExpr(value=checked))):  # the check for NaN
                return self._tree(checked, step)
            case ast.IfExp(body=ast.Constant(value=True), orelse=ast.Constant(value=False)):
                return self._tree(node.test, step)
            case ast.IfExp():
                return of("if", node.test, node.body, node.orelse)
            case ast.BoolOp():
                return of(_SYMBOLS[type(node.op)], *node.values)
            case ast.UnaryOp():
                return of(_SYMBOLS[type(node.op)], node.operand)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms, left = [], node
                while isinstance(left, ast.BinOp) and isinstance(left.op, ast.Add | ast.Sub):
                    terms.append(
                        left.right if isinstance(left.op, ast.Add) else ast.UnaryOp(ast.USub(), left.right)
                    )
                    left = left.left  # type: ignore[assignment]
                return of("sum", left, *reversed(terms))
            case ast.BinOp():
                return of(_SYMBOLS[type(node.op)], node.left, node.right)
            case ast.Compare() if all(type(each) in _SYMBOLS for each in node.ops):
                sides = [node.left, *node.comparators]
                return compound(
                    "and", *(of(_SYMBOLS[type(op)], *sides[at : at + 2]) for at, op in enumerate(node.ops))
                )
            case ast.Compare(ops=[ast.In()]):
                return of("in", node.left, *node.comparators)
            case ast.Subscript(value=ast.Tuple(elts=options)):
                return of("pick", node.slice, *options)
            case ast.Subscript(slice=index) if not isinstance(index, ast.Tuple):
                return of("item", node.value, index)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[ast.Tuple(elts=items)]):
                return of(name, *items)
            case ast.Call(func=ast.Name(id=name), args=arguments) if name not in ("min", "max"):
                if not any(isinstance(each, ast.Starred | ast.Tuple) for each in arguments):
                    return of(name, *arguments, apply=OPERATORS.get(name) or self._run(f"generated = {name}"))
        return None
