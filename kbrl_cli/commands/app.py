"""The `kbrl` command: its subcommands and exit codes."""

import gc
import io
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kbrl_cli.commands import options, output
from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.interrupts import INTERRUPTED, stop_on_signals

# Each is the function of that name in the module of that name, in the order that --help shows.
COMMANDS: list[str] = [
    "train",
    "sweep",
    "tune",
    "report",
    "reproduce",
    "eval",
    "play",
    "init",
    "check",
    "explain",
    "distill",
    "export",
    "list",
]


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, options.repeat_list_flags(args))

    def invoke(self, ctx: Any) -> Any:
        output.show_notices()
        try:
            with output.stdout_kept_for_json() if ctx.params.get("as_json") else nullcontext():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Typer ends quietly, as `kbrl list | head` should.
        except (UserError, RunError, OSError) as error:
            output.print_error(error)
            raise typer.Exit(2 if isinstance(error, UserError) else 1) from None
        except SystemExit as error:  # Commands never call sys.exit, so a user's code did, with no result.
            output.print_error(RunError(f"your code ended the program: {describe(error)}"))
            raise typer.Exit(1) from None
        except KeyboardInterrupt as interrupt:
            output.note("\n".join(["interrupted", *getattr(interrupt, "__notes__", [])]))
            raise typer.Exit(INTERRUPTED) from None


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kbrl {version('kbrl')}")
        raise typer.Exit


# Plain help, because importing rich's would take most of the time that --help needs.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback()
def _kbrl(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Put explicit knowledge into deep reinforcement learning, and measure whether it helped."""


for _name in COMMANDS:
    app.command(_name, cls=_Command)(getattr(import_module(f"kbrl_cli.commands.{_name}"), _name))


def main() -> None:
    # Before NumPy is imported. Its threads only slow a small network's products down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # Searching PyTorch's modules for garbage takes a quarter of their import.
    stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe that is not UTF-8 should not lose a result over one `×` or a user's name.
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="kbrl")
