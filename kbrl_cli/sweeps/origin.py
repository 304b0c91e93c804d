"""origin.json: which code made a folder's runs, and on what hardware."""

import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from kbrl_cli import bundled
from kbrl_cli.cores import cores
from kbrl_cli.reading import read_json, reading
from kbrl_cli.runs.folder import FORMAT_VERSION, write_json

ORIGIN = "origin.json"


class Origin(BaseModel):
    """`jobs` is the number of runs at once, which a cluster does not tell."""

    code: str
    hardware: str
    jobs: int | None


def read_origins(folder: Path) -> list[Origin]:
    """A folder that was filled in several sittings may have several."""
    path = folder / ORIGIN
    if not path.is_file():
        return []
    with reading(path):
        return _Origins.model_validate(read_json(path)).origins


def record_origin(folder: Path, jobs: int | None, scheduler: str | None = None) -> None:
    """Only for the holder of the folder's lock."""
    if scheduler is None:
        origin = Origin(code=code_version(), hardware=hardware(), jobs=jobs or cores())
    else:
        origin = Origin(code=code_version(), hardware="a Dask cluster", jobs=None)
    earlier = read_origins(folder)
    if origin not in earlier:
        origins = [each.model_dump() for each in (*earlier, origin)]
        write_json(folder / ORIGIN, {"format": FORMAT_VERSION, "origins": origins})


class _Origins(BaseModel):
    origins: list[Origin]


def code_version() -> str:
    root = bundled.EXPERIMENTS.parent

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", f"--git-dir={root / '.git'}", *arguments]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()

    try:
        changed = git("status", "--porcelain", "--", "kbrl_cli", "rules", "experiments")
        return f"commit {git('rev-parse', '--short', 'HEAD')}" + " with changes" * bool(changed)
    except OSError, subprocess.CalledProcessError:
        return f"kbrl {version('kbrl')}"


def hardware() -> str:
    processor = platform.machine()
    with suppress(OSError):
        # The standard library does not give the processor's model on Linux.
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    return f"{cores()} cores of {processor}"
