"""Which runs a folder holds: those that its sweep planned, and any others found in it."""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json, reading
from kbrl_cli.reports.manifest import MANIFEST
from kbrl_cli.reports.results import RESULTS, Result, read_plan, refreshed
from kbrl_cli.reports.settings import CODE, OF_THE_RULES, flattened

_IDENTITY = ("env", "obs", "algo", "rules", "method", "seed")
_NOT_A_VARIANT = {*_IDENTITY, "without"}
_LONGEST_VALUE = 40


def survey(folder: Path, notes: list[str]) -> list[Result]:
    """Every run of a sweep's folder, a folder of runs or one run's folder, as it stands now."""
    if not folder.is_dir():
        reason = "it is a file" if folder.exists() else "there is no such folder"
        raise UserError(f"cannot report on {folder}: {reason}")
    try:
        results = {result.folder: result for result in read_plan(folder)}
    except UserError as error:
        raise UserError(f"{error}. Move it away to have it rebuilt from the runs' folders") from None
    found = {path.parent.relative_to(folder).as_posix() for path in _configs(folder)}
    if not (folder / MANIFEST).exists():
        # No plan stands behind the table, and its runs may since have been deleted or replaced.
        results = {}
    if found - results.keys():
        results |= _from_settings(folder, sorted(found), results, notes)
    if not results:
        if sweep := min(folder.glob(f"*/{RESULTS}"), default=None):
            notes.append(f"Each sweep has a report of its own: name its folder, such as {sweep.parent}")
        raise UserError(
            f"{folder} holds no runs: it has no sweep, and no config.json in it or in a folder inside it"
            + "".join(f"\n{note}" for note in notes)
        )
    return refreshed(folder, results.values())


def _configs(folder: Path) -> list[Path]:
    own = folder / "config.json"
    return [own] if own.is_file() else list(folder.glob("*/config.json"))


def _from_settings(
    folder: Path, names: list[str], listed: dict[str, Result], notes: list[str]
) -> dict[str, Result]:
    """Rows for runs that no sweep planned together. Their variants are the settings in which they differ."""
    results, settings = {}, {}
    for name in names:
        path = folder / name / "config.json"
        try:
            config = read_json(path)
            with reading(path):
                if not isinstance(given := config.get("settings"), dict):
                    raise ValueError("it has no `settings`")
                results[name] = listed.get(name) or _unlisted(name, given)
        except UserError as error:
            notes.append(f"Left out: {error}.")
        else:
            settings[name] = _briefly(given)
    variants = _variants(results, settings)
    return {name: result.model_copy(update={"variant": variants[name]}) for name, result in results.items()}


def _unlisted(name: str, settings: dict[str, Any]) -> Result:
    fields = {key: settings[key] for key in _IDENTITY if key in settings}
    if fields.get("method") == "none":
        fields["rules"] = "none"
    without = f"rules {settings['without']}" if settings.get("without") else ""
    return Result(**fields, without=without, folder=name)


def _briefly(settings: dict[str, Any]) -> dict[str, str]:
    return {key: _brief(value) for key, value in flattened(settings).items() if key not in _NOT_A_VARIANT}


def _brief(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, ensure_ascii=False).strip('"')
    return text if len(text) <= _LONGEST_VALUE else f"#{zlib.crc32(text.encode()):08x}"


def _variants(results: dict[str, Result], settings: dict[str, dict[str, str]]) -> dict[str, str]:
    def scope(result: Result, key: str) -> tuple[str, ...]:
        """Among which runs a difference in `key` makes a variant."""
        knowledge = (result.rules, result.method) if key in (*OF_THE_RULES, CODE) else ()
        return (key, result.env, result.obs, result.algo, *knowledge)

    keys = sorted({key for flat in settings.values() for key in flat})
    values = defaultdict(set)
    for name, result in results.items():
        for key in keys:
            if result.method != "none" or key not in OF_THE_RULES:
                values[scope(result, key)].add(settings[name].get(key))
    return {
        name: ", ".join(
            f"{key}={settings[name].get(key)}" for key in keys if len(values[scope(result, key)]) > 1
        )
        for name, result in results.items()
    }
