"""The file that `--preset` reads, for the settings that won."""

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.tuning.space import SCHEDULE


def preset_text(tasks: Sequence[RunSettings], rules_alone: bool) -> str:
    """What the tasks share. That includes the length, since learning rate and exploration span it."""
    document, first = tomlkit.document(), tasks[0]
    document.add(tomlkit.comment("Written by `kbrl tune`."))
    if not rules_alone:
        names = {"steps", *(SCHEDULE if first.enforced else ())}
        document.update(_shared([task.model_dump(include=names) for task in tasks]))
        # TOML has no null.
        document[first.algo] = {
            name: "none" if value is None else value for name, value in first.hyperparams.items()
        }
        if environment := _shared([task.preset_environment for task in tasks]):
            document["environment"] = environment
    if first.enforced and (constants := _shared([task.constants for task in tasks])):
        document["rules"] = constants
    return tomlkit.dumps(document)


def _shared(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        name: value for name, value in tables[0].items() if all(each.get(name) == value for each in tables)
    }
