"""`kbrl export`."""

from pathlib import Path
from typing import Annotated

import typer

from kbrl_cli.atomic import write_bytes
from kbrl_cli.commands import output
from kbrl_cli.commands.new_file import Force, check_new_file
from kbrl_cli.commands.options import Best, Json
from kbrl_cli.errors import UserError


def export(
    folder: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="A finished run.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="By default agent.onnx.")] = Path(
        "agent.onnx"
    ),
    best: Best = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a trained agent as an ONNX file, to run without PyTorch.

    If the run has a shield, the graph needs the allowed actions as an input.
    """
    from kbrl_cli.runs.folder import RULES, read_settings

    check_new_file(out, force)
    read_settings(folder)
    try:
        from kbrl_cli.tools.export.onnx_file import export_run
    except ModuleNotFoundError as error:
        raise UserError(f"export needs its extra: pip install '.[export]' ({error})") from None

    exported = export_run(folder, best)
    write_bytes(out, exported.content)
    if as_json:
        output.print_json(
            {"file": out, "inputs": exported.inputs, "outputs": exported.outputs, "shield": exported.shield}
        )
        return
    ends = (("input", exported.inputs), ("output", exported.outputs))
    output.print_table(
        ("", "", ""), [(end, *each) for end, named in ends for each in named.items()], f"Wrote {out}"
    )
    if exported.shield:
        print(f"`allowed` must come from {' and '.join(exported.shield)}.")
    if "memory" in exported.inputs or "the rule file" in exported.shield:
        arguments = "".join(f", {name}={value!r}" for name, value in exported.rules_arguments.items())
        print(
            f"kbrl_cli.load_rules({str(folder / RULES)!r}, env{arguments}) gives the rules, with no PyTorch."
        )
