"""`kbrl init`: a rule file to start from."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import ENV_OPTIONS, Env, Json, as_arguments, takes
from kbrl_cli.errors import UserError


@takes(ENV_OPTIONS)
def init(
    env: Env,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, my-ENV.bc.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The same as FILE.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a commented rule file to start from."""
    from kbrl_cli.envs.make import make_env
    from kbrl_cli.envs.rule_files import world_of
    from kbrl_cli.runs.settings import resolve_knowledge
    from kbrl_cli.tools.init import starter

    if file and out:
        raise UserError("FILE and --out each name the file: leave one out")
    with make_env(resolve_knowledge(env=env, **options)) as made:
        world, space = world_of(made), made.observation_space
    # Not ENV.bc, which would hide the bundled file of that name.
    path = file or out or Path(f"my-{re.sub(r'[^a-z0-9]+', '-', world.name.lower())}.bc")
    command = shlex.join(["kbrl", "check", str(path), "--env", env, *as_arguments(options)])
    text = starter(world, space, command)
    try:
        with path.open("x", encoding="utf-8") as written:
            written.write(text)
    except FileExistsError:
        raise UserError(f"{path} already exists, and is left as it is: name another file") from None
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    if as_json:
        output.print_json({"file": path})
    else:
        print(f"Wrote {path}. Add your rules, then run: {command}")
