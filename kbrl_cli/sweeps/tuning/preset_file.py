"""The file that `--preset` reads, for the settings that won."""

import tomlkit

from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.tuning.space import SCHEDULE


def preset_text(settings: RunSettings, rules_alone: bool) -> str:
    """It has the run's length too, since the learning rate and exploration were tuned to span it."""
    document = tomlkit.document()
    document.add(tomlkit.comment("Written by `kbrl tune`."))
    steered = settings.enforced
    if not rules_alone:
        document.update(settings.model_dump(include={"steps", *(SCHEDULE if steered else ())}))
        # TOML has no null.
        document[settings.algo] = {
            name: "none" if value is None else value for name, value in settings.hyperparams.items()
        }
        if environment := settings.preset_environment:
            document["environment"] = environment
    if steered and settings.constants:
        document["rules"] = settings.constants
    return tomlkit.dumps(document)
