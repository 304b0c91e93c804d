"""Making sure that a worker runs the very Python that its job was planned with."""

import platform
import sys
from pathlib import Path

from kbrl_cli.envs.imports import fingerprint
from kbrl_cli.errors import UserError
from kbrl_cli.runs.settings import RunSettings


def refuse_other_code(settings: RunSettings) -> None:
    """Unlike a rule file, code does not travel with the settings: only its digests do."""
    found = fingerprint(settings.targets)
    differing = [name for name, own in settings.code.items() if (found.get(name) or _installed(name)) != own]
    if differing:
        raise UserError(
            f"{', '.join(differing)} on {platform.node()} is not the code that the sweep began with: "
            "undo the edit, or copy the sweep's version there"
        )


def _installed(name: str) -> str | None:
    """The digest of a file that is the user's own where the sweep began, and installed here."""
    for path in (Path(root, name) for root in sys.path):
        if path.is_file():
            return fingerprint([str(path)])[path.name]
    return None
