"""The only module that touches clingo.

It imports nothing of kbrl's, because sandbox.py also runs it as a script, under limits on time
and memory, for the work that cannot be interrupted from inside: parsing and grounding.
"""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import clingo
from clingo import ast


class ClingoError(Exception):
    """Its arguments are clingo's messages, each starting with `<name>:line:column`."""


class GaveUpError(Exception):
    """A solve that reached its limit on conflicts or time."""


def _ground(text: str, arguments: Sequence[str] = ()) -> clingo.Control:
    """Clingo's mere notices are errors here: they are how a misspelling or a division by zero shows."""
    messages: list[str] = []
    control = clingo.Control(arguments, logger=lambda _, message: messages.append(message))
    try:
        control.add(text)
        control.ground()
    except RuntimeError as error:
        messages.append(str(error))
    if messages:
        raise ClingoError(*messages)
    return control


class Solver:
    """A program grounded once, to be solved under any truth values of its externals.

    A state is a `bytes` with a 0 or a 1 for each of `externals`. With `seconds`, a solve runs in
    a thread that can be stopped, which a program that needs no search can do without.
    """

    def __init__(self, text: str, externals: Sequence[str], conflicts: int, seconds: float | None) -> None:
        self._control = _ground(text, [f"--solve-limit={conflicts}"])
        self._control.enable_cleanup = False  # it serves further grounding, and would slow each solve
        self._literals = [self._literal(atom) for atom in externals]
        self._state: Sequence[int | None] = bytes(len(externals))
        self._seconds = seconds
        self._texts: dict[int, str] = {}
        self._lock = threading.Lock()
        self._configure(enum_mode="brave", opt_mode="optN", models="0")

    def consequences(self, state: bytes, given: Sequence[str] = ()) -> list[str] | None:
        """The shown atoms that are in any optimal stable model; None if there is no model.

        `given` are other externals, which are true for this call alone.
        """
        with self._lock:
            self._assign(state)
            literals = list(map(self._literal, given))
            try:
                for literal in literals:
                    self._control.assign_external(literal, True)
                # In brave mode each model adds to the one before, so the last is the answer.
                result, atoms = self._solve([], self._shown)
            finally:
                for literal in literals:
                    self._control.assign_external(literal, False)
            if not result.exhausted:
                raise GaveUpError
            return atoms

    def witness(self, goal: str) -> bytes | None:
        """A state in which some stable model, optimal or not, has the atom `goal`."""
        with self._lock:
            if not (literal := self._literal(goal)):
                return None
            return self._search([literal], "auto", 1, lambda model: bytes(map(model.is_true, self._literals)))

    def possible(self) -> list[str]:
        """The shown atoms that are in some stable model, optimal or not, of some state."""
        with self._lock:
            return self._search([], "brave", 0, self._shown) or []

    def _search[T](
        self, assumed: list[int], mode: str, models: int, read: Callable[[clingo.Model], T]
    ) -> T | None:
        """Solve with the externals left open. With `models` 0 the search must run to its end."""
        self._assign([None] * len(self._literals))
        self._configure(enum_mode=mode, opt_mode="ignore", models=str(models))
        # With random signs each model shows many new atoms. Otherwise it takes a model for each.
        heuristic: Any = self._control.configuration.solver
        usual, heuristic.sign_def = heuristic.sign_def, heuristic.sign_def if models else "rnd"
        try:
            result, found = self._solve(assumed, read)
        finally:
            heuristic.sign_def = usual
            self._configure(enum_mode="brave", opt_mode="optN", models="0")
        if result.unknown or not (models or result.exhausted):
            raise GaveUpError
        return found

    def _solve[T](
        self, assumed: list[int], read: Callable[[clingo.Model], T]
    ) -> tuple[clingo.SolveResult, T | None]:
        """The result, and what `read` makes of the last model."""
        if self._seconds is None:
            last: list[T] = []
            result = self._control.solve(assumed, on_last=lambda model: last.append(read(model)))
            return result, last[0] if last else None
        deadline = time.process_time() + self._seconds
        # Clingo does not call `on_last` from a thread.
        with self._control.solve(assumed, async_=True) as handle:
            while not handle.wait(0.05):
                if time.process_time() > deadline:
                    handle.cancel()
            result, model = handle.get(), handle.last()
            return result, None if model is None else read(model)

    def _shown(self, model: clingo.Model) -> list[str]:
        # Making, hashing and comparing a Symbol for each atom would double the cost of a solve.
        texts, handles = self._texts, model.symbols(shown=True)._p_symbols  # type: ignore[attr-defined]
        return [texts.get(each) or texts.setdefault(each, str(clingo.Symbol(each))) for each in handles]

    def _assign(self, state: Sequence[int | None]) -> None:
        before, self._state = self._state, [2] * len(state)  # unknown, should Ctrl-C stop the loop
        for literal, old, new in zip(self._literals, before, state, strict=True):
            if old != new:
                self._control.assign_external(literal, None if new is None else bool(new))
        self._state = state

    def _configure(self, **options: str) -> None:
        for name, value in options.items():
            setattr(self._control.configuration.solve, name, value)

    def _literal(self, atom: str) -> int:
        found = self._control.symbolic_atoms[clingo.parse_term(atom)]
        return 0 if found is None else found.literal


def try_grounding(text: str) -> list[list[str]]:
    """Ground `text`. Gives each `[advise or forbid, term]` that it can derive for an undeclared action."""
    control = _ground(text, ["--solve-limit=0"])
    atoms = control.symbolic_atoms
    declared = {atom.symbol.arguments[0] for atom in atoms.by_signature("is_action", 1)}
    terms = [
        (name, a.symbol.arguments[0]) for name in ("advise", "forbid") for a in atoms.by_signature(name, 1)
    ]
    control.solve()  # the solver's own structures count towards the memory limit too
    return [[name, str(term)] for name, term in terms if term not in declared][:1]


def read_statements(code: str) -> list[dict[str, Any]]:
    """Each statement of clingo text, with its place and the atoms in it."""
    statements: list[ast.AST] = []
    messages: list[str] = []
    try:
        ast.parse_string(code, statements.append, logger=lambda _, message: messages.append(message))
    except RuntimeError as error:
        raise ClingoError(*messages, str(error)) from None
    dropped = (ast.ASTType.Program, ast.ASTType.ShowSignature, ast.ASTType.ShowTerm)
    return [
        {
            "text": str(statement),
            "place": _place(statement),
            "constant": statement.name if statement.ast_type == ast.ASTType.Definition else None,
            "atoms": [atom for each in statement.unpool() for atom in _atoms(each, in_head=False)],
        }
        for statement in statements
        if statement.ast_type not in dropped
    ]


def _atoms(node: ast.AST, in_head: bool) -> Iterator[dict[str, Any]]:
    if node.ast_type == ast.ASTType.SymbolicAtom:
        if node.symbol.ast_type == ast.ASTType.Function:
            arguments = node.symbol.arguments
            yield {
                "name": node.symbol.name,
                "in_head": in_head,
                "arguments": list(map(_shape, arguments)),
                "place": _place(arguments[0] if len(arguments) == 1 else node.symbol),
            }
        return
    for key in node.child_keys:
        is_condition = (node.ast_type, key) == (ast.ASTType.ConditionalLiteral, "condition")
        value = getattr(node, key)
        for child in [value] if isinstance(value, ast.AST) else value or ():
            yield from _atoms(child, (in_head or key == "head") and not is_condition)


def _shape(term: ast.AST) -> list[Any] | None:
    """`[name, argument...]`, with None for whatever is neither a constant nor an integer."""
    if term.ast_type == ast.ASTType.Function:
        return [term.name, *map(_constant, term.arguments)]
    return [name] if isinstance(name := _constant(term), str) else None


def _constant(term: ast.AST) -> int | str | None:
    if term.ast_type != ast.ASTType.SymbolicTerm:
        return None
    if term.symbol.type == clingo.SymbolType.Number:
        return term.symbol.number
    return term.symbol.name if term.symbol.type == clingo.SymbolType.Function else None


def _place(node: ast.AST) -> list[int]:
    begin, end = node.location
    return [begin.line, begin.column, end.line, end.column]


def _serve() -> None:
    """Do one job from standard input, under its limits, and answer on standard output."""
    job = json.load(sys.stdin)
    if sys.platform == "linux":
        import resource

        # The parent watches too, but these hold even if it is killed.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for kind, limit in ((resource.RLIMIT_CPU, job["seconds"] + 1), (resource.RLIMIT_AS, job["bytes"])):
            if not 0 <= resource.getrlimit(kind)[0] < limit:
                resource.setrlimit(kind, (limit, limit))
    function = {"try_grounding": try_grounding, "read_statements": read_statements}[job["function"]]
    answers: list[dict[str, Any]] = []
    for text in job["texts"]:
        try:
            answers.append({"result": function(text)})
        except ClingoError as error:
            answers.append({"messages": error.args})
    json.dump(answers, sys.stdout)


if __name__ == "__main__":
    _serve()
