"""`kbrl explain`: what the rules say in one state, and why."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    Best,
    Json,
    Mode,
    OptionalEnv,
    Rules,
    Seed,
    takes,
    whole,
)
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.knowledge.checking.program import Program
    from kbrl_cli.knowledge.explanation import Account, Explanation, Reason
    from kbrl_cli.tools.explain import ExplainedStep, Verdict


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def explain(
    file: Annotated[str, typer.Argument(metavar="FILE|RUN_FOLDER", help="A rule file, or a finished run.")],
    env: OptionalEnv = None,
    state: Annotated[
        str | None, typer.Option(metavar="NUMBERS", help="The observation; on Atari, the 128 bytes of RAM.")
    ] = None,
    info: Annotated[
        str | None, typer.Option(metavar="DICT", help="The `info` that goes with --state.")
    ] = None,
    fluents: Annotated[
        str | None, typer.Option(metavar="TEXT", help='The true fluents: "at(ball,above) at(ball,top)".')
    ] = None,
    step: Annotated[
        int | None, whole("--step", least=0, help="A step, from 0, of the episode that --seed picks.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="NUMBERS", help="An action with components, to try on the shield.")
    ] = None,
    seed: Seed = None,
    mode: Mode = None,
    best: Best = False,
    rules: Rules = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the clouds, as PNG, PDF or SVG.")
    ] = None,
    policy_map: Annotated[
        Path | None, typer.Option("--map", metavar="FILE.png", help="Draw a run's policy beside its rules.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Say what the rules advise and forbid in one state, and why."""
    from kbrl_cli.runs.folder import CONFIG, RULES
    from kbrl_cli.runs.players import choose_player
    from kbrl_cli.tools.explain import about_rules, about_step

    given = [
        flag
        for flag, value in (("--state", state), ("--fluents", fluents), ("--step", step))
        if value is not None
    ]
    if len(given) > 1:
        raise UserError(f"{given[0]} and {given[1]} each give the state: leave one out")
    if info is not None and state is None:
        raise UserError("--info goes with --state")
    if policy_map is not None:
        from kbrl_cli.tools.policy_plot import plot_policy

        if given or plot is not None or action is not None:
            raise UserError(
                "--map shows many states: leave out --state, --fluents, --step, --action and --plot"
            )
        inputs = plot_policy(
            policy_map, choose_player(Path(file), env, rules, mode, best, **options), seed or 0
        )
        if as_json:
            output.print_json({"map": policy_map, "inputs": inputs})
        else:
            print(f"Wrote {policy_map}, over {' and '.join(inputs)}.")
        return
    if Path(file).is_dir() and (env is None or (Path(file) / CONFIG).exists()):
        if state is not None or fluents is not None:
            raise UserError(
                f"a run takes --seed and --step; for {given[0]}, name {Path(file) / RULES} and --env"
            )
        answer = about_step(
            choose_player(Path(file), env, rules, mode, best, **options), seed or 0, step or 0
        )
    elif rules is not None:
        raise UserError(f"--rules goes with a run's folder, and {file} is not one")
    elif env is None:
        raise UserError(f"no environment is named: a rule file needs --env, and there is no folder {file}")
    else:
        who = choose_player(None, env, file, mode, best, **options)
        if step is not None:
            answer = about_step(who, seed or 0, step)
        elif given or plot is not None:
            answer = about_rules(who.settings, state, info, fluents, seed or 0)
        else:
            raise UserError(
                "which state? Give --state NUMBERS, --fluents TEXT, or --step N of the rules' own play"
            )

    verdict = None if action is None else answer.verdict(action)
    if plot is not None:
        from kbrl_cli.tools.cloud_plot import plot_clouds

        plot_clouds(plot, answer.rules.clouds, answer.explanation, answer.rules.program.world.components)
        output.note(f"wrote {plot}")
    if as_json:
        parts = [asdict(part) for part in (answer.explanation, answer.step) if part]
        parts += [{"verdict": asdict(verdict)}] if verdict else []
        output.print_json({key: value for part in parts for key, value in part.items()})
        return
    if answer.step:
        _show_step(answer.step, answer.rules.program)
    if answer.explanation:
        _show(answer.explanation, answer.rules.program)
    if verdict:
        _show_verdict(verdict, answer.rules.program)


def _show_verdict(verdict: Verdict, program: Program) -> None:
    action = _action(verdict.action, program)
    if verdict.allowed:
        print(f"\n{action} is allowed.")
        return
    print(f"\n{action} is forbidden, by {_few(verdict.forbidden_by or ['the legal moves'])}.")
    if verdict.nearest is not None:
        print(f"The nearest allowed action is {_action(verdict.nearest, program)}.")


def _show_step(step: ExplainedStep, program: Program) -> None:
    print(f"Step {step.step} of episode seed {step.seed}, in the state {step.state}")
    if step.preferences and program.world.components:
        output.print_table(
            ("choice", "network's preference"), [(k, f"{v:.4g}") for k, v in step.preferences.items()]
        )
        print(f"proposed: {_action(step.wanted, program)}")
    elif step.preferences:
        rows = [
            (id_, program.action_name(id_), f"{score:.4g}", "proposed" * (id_ == step.wanted))
            for id_, score in sorted(step.preferences.items(), key=lambda item: -item[1])[:20]
        ]
        output.print_table(("id", "action", "network's preference", ""), rows)
    print(f"executed: {_action(step.action, program)}\n")


def _show(explanation: Explanation, program: Program) -> None:
    if explanation.components:
        _show_components(explanation, program)
    else:
        print(f"advised:   {_actions(explanation.advised, program)}")
        print(f"forbidden: {_actions(explanation.forbidden, program)}")
    if explanation.dead_end:
        allowed = explanation.components[0].allowed if explanation.components else explanation.allowed
        what = "these values" if explanation.components else _actions(explanation.allowed, program)
        print(
            f"This is a dead end: {f'the fallback allows {what}' if allowed else 'the file has no fallback'}."
        )
    if explanation.values:
        print(f"values:    {_values(explanation.values)}")
    outcomes = [(a, _outcome(a)) for a in (*explanation.fired, *explanation.derived)]
    outcomes += [
        (a, f"blocked for {_few(a.heads)} by its default `{a.default}`") for a in explanation.blocked
    ]
    outcomes += [
        (a, f"is not reached: line {a.settled_by} gave advice" if a.settled_by else "does not fire")
        for a in explanation.silent[:20]
    ]
    for account, outcome in sorted(outcomes, key=lambda each: each[0].line):
        if account.kind != "cloud":
            print(f"\n{f'line {account.line}: ' if account.line else ''}{account.text[:200]}\n  {outcome}")
            for reason in account.because:
                print(f"    {_reason(reason)}")
            for each in account.definitions:
                print(
                    f"    {each.name} is {each.condition}" + f": {_values(each.values)}" * bool(each.values)
                )
    if len(explanation.silent) > 20:
        print(f"\n{len(explanation.silent) - 20} more rules do not fire.")
    if explanation.clouds:
        used = {account.line for account in explanation.fired if account.kind == "cloud"}
        rows = [
            (c.line, f"{c.certainty:.3f}", _values(c.inputs), c.text, "used" * (c.line in used))
            for c in explanation.clouds
        ]
        print()
        output.print_table(("line", "certainty", "on", "cloud rule", ""), rows)
        print()
        shares = [
            (id_, program.action_name(id_), f"{p:.1%}") for id_, p in explanation.cloud_distribution.items()
        ]
        controls = [
            (name, *(f"{x:.4g}" for x in each.values())) for name, each in explanation.cloud_controls.items()
        ]
        header = ("id", "action", "share of draws") if shares else ("component", "mean of draws", "deviation")
        output.print_table(header, shares or controls)
    for note in explanation.notes:
        output.note(f"note: {note}")


def _show_components(explanation: Explanation, program: Program) -> None:
    from kbrl_cli.knowledge.components.review import runs

    rows = [
        (
            each.name,
            runs(each.levels, each.levels),
            runs(each.allowed, each.levels) or "nothing",
            runs(each.advised, each.levels),
        )
        for each in explanation.components
    ]
    output.print_table(("component", "levels", "allowed", "advised"), rows)
    if explanation.example is not None:
        print(f"An action that follows the advice: {_action(explanation.example, program)}")


def _outcome(account: Account) -> str:
    if account.kind == "derived":
        return f"derives {_few(account.heads)}"
    # Only an `asp` block can do both.
    verb = "speaks of" if account.advises and account.forbids else "forbids" if account.forbids else "advises"
    why = ", but no allowed action is that" if account.definitions else ", but the shield cancels that"
    return f"{verb} {_few(account.heads)}" + why * account.cancelled


def _reason(reason: Reason) -> str:
    return f"{reason.fluent} is {str(reason.holds).lower()}" + f": {_values(reason.values)}" * bool(
        reason.values
    )


def _values(values: dict[str, Any]) -> str:
    shown = {
        name: f"{v:.6g}" if type(v) is float else json.dumps(v, ensure_ascii=False)
        for name, v in values.items()
    }
    return ", ".join(f"{name} = {value}" for name, value in shown.items())


def _action(action: int | list[float] | None, program: Program) -> str:
    if isinstance(action, list):
        assert program.world.components is not None
        return program.world.components.text(action)
    return _actions([] if action is None else [action], program)


def _actions(ids: list[int], program: Program) -> str:
    by_name: dict[str, list[str]] = {}
    for id_ in ids:
        by_name.setdefault(program.action_name(id_), []).append(str(id_))
    return _few([name if same == [name] else f"{name} [{', '.join(same)}]" for name, same in by_name.items()])


def _few(names: list[str], most: int = 12) -> str:
    return (", ".join(names[:most]) or "nothing") + f" and {len(names) - most} more" * (len(names) > most)
