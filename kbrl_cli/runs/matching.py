"""Whether a command asks for a stored run, which may be shorter, or older than today's defaults."""

from pathlib import Path
from typing import Any

from kbrl_cli.runs.migration import read_otherwise
from kbrl_cli.runs.naming import UNIDENTIFYING, arm_name
from kbrl_cli.runs.settings import RELEASE, RunSettings, flat


def continuation(stored: RunSettings, asked: RunSettings) -> RunSettings | None:
    """The settings under which `asked` goes on with the stored run; None if it asks for another run."""
    if mismatches(stored, asked):
        return None
    today = asked.model_dump(include={"rules", "code", "tensorboard_log"})
    steps = stored.steps if "steps" in _left_to_defaults(stored, asked) else asked.steps
    origin = stored.origin.model_copy(
        update={
            "arm": stored.origin.arm or arm_name(stored),
            # From now on an edit to the code is noticed.
            "defaulted": [key for key in stored.origin.defaulted if key != "code"],
        }
    )
    return stored.model_copy(update=today | {"steps": steps, "origin": origin})


def mismatches(stored: RunSettings, asked: RunSettings) -> list[str]:
    """The differences that make `asked` another run, in words."""
    ignored = _left_to_defaults(stored, asked) | read_otherwise(stored, asked)
    if asked.steps > stored.steps:
        ignored.add("steps")
    return differences(*(_compared(settings, ignored) for settings in (stored, asked)))


def changed_defaults(stored: RunSettings, asked: RunSettings) -> list[str]:
    """The defaults of an earlier release that the stored run keeps, in words."""
    kept = _left_to_defaults(stored, asked) - {"code", *UNIDENTIFYING}
    there, here = flat(stored), flat(asked)
    return differences(*({key: side.get(key) for key in sorted(kept)} for side in (there, here)))


def differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    found = []
    for key in there | here:
        old, new = there.get(key), here.get(key)
        if key == "code" and old != new:
            old, new = old or {}, new or {}
            edited = [name for name in old | new if old.get(name) != new.get(name)]
            found.append(f"the code in {', '.join(edited)} differs")
        elif isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new)
        elif old != new:
            name, brief = key.rpartition(".")[2], len(f"{old!r}{new!r}") < 60
            found.append(f"{name} is {old!r} there and {new!r} here" if brief else f"{name} differs")
    return found


def _left_to_defaults(stored: RunSettings, asked: RunSettings) -> set[str]:
    """The settings that neither command gave, where two releases filled them in."""
    if stored.origin.release == RELEASE:
        return set()
    there, here = flat(stored), flat(asked)
    left_there = {*stored.origin.defaulted, *(here.keys() - there.keys())}
    return left_there & {*asked.origin.defaulted, *(there.keys() - here.keys()), "code"}


def _compared(settings: RunSettings, ignored: set[str]) -> dict[str, Any]:
    values = flat(settings) | {"rules": Path(settings.rules).name}
    return {key: value for key, value in values.items() if key not in ignored and key not in UNIDENTIFYING}
