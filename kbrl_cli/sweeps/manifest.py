"""sweep.json: the arms that a folder holds, and how a command's arms go on from them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbrl_cli.errors import UserError
from kbrl_cli.reading import reading
from kbrl_cli.runs.folder import other_settings, read_versioned, write_json
from kbrl_cli.runs.matching import continuation, mismatches
from kbrl_cli.runs.migration import FORMAT_VERSION, stored_settings
from kbrl_cli.runs.naming import DEFAULT_ROOT, digest, slug
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.plan import Arm, with_knowledge

MANIFEST = "sweep.json"


def default_folder(arms: list[Arm], title: str | None = None) -> Path:
    """The same for the same arms, whatever their seeds, also if an earlier release began the sweep."""
    stem = slug("sweep", title or arms[0].settings.env)
    folder = DEFAULT_ROOT / f"{stem}-{digest(sorted(arm.name for arm in arms))}"
    if not folder.exists():
        for earlier in sorted(DEFAULT_ROOT.glob(f"{stem}-*")):
            with suppress(UserError):
                stored = _stored_arms(earlier)
                lengths = {arm.name: arm.settings.steps for arm in _continued(earlier, stored, arms)}
                if lengths == {name: settings.steps for name, settings in stored.items()}:
                    return earlier
    return folder


def continued_arms(folder: Path, arms: list[Arm]) -> list[Arm]:
    """`arms` as `folder` knows them: one that it holds keeps its name, and the defaults of its release.

    A sweep may gain seeds, steps and arms. To lose or change an arm makes it another sweep.
    """
    return _continued(folder, _stored_arms(folder), arms)


def with_stored_arms(folder: Path, arms: list[Arm], variant: Callable[[RunSettings], str]) -> list[Arm]:
    """`arms`, and with no seeds to run, the folder's arms that have other labels."""

    def labels(arm: Arm) -> list[str]:
        return [Path(label or "").name for label in arm.labels.values()]

    asked = [labels(arm) for arm in arms]
    stored = (
        Arm(own, frozenset(), variant(own), stored_name=name) for name, own in _stored_arms(folder).items()
    )
    return arms + [arm for arm in stored if labels(arm) not in asked]


def write_manifest(folder: Path, arms: list[Arm]) -> None:
    described = {arm.name: arm.settings.model_dump(mode="json") for arm in arms}
    write_json(folder / MANIFEST, {"format": FORMAT_VERSION, "command": sys.argv, "arms": described})


def _stored_arms(folder: Path) -> dict[str, RunSettings]:
    path = folder / MANIFEST
    if not path.exists():
        return {}
    content = read_versioned(path)
    with reading(path):
        if not isinstance(arms := content.get("arms"), dict):
            raise ValueError("it does not list the sweep's arms")
        if any(name != Path(name).name for name in arms):
            raise ValueError("an arm's name holds a path")
        return {name: stored_settings(settings, content["format"]) for name, settings in arms.items()}


def _continued(folder: Path, stored: dict[str, RunSettings], arms: list[Arm]) -> list[Arm]:
    result = list(arms)
    # Shortest first on both sides, so that arms which differ only in length keep their order.
    free = sorted(range(len(arms)), key=lambda place: arms[place].settings.steps)
    by_name = {arm.name: place for place, arm in enumerate(arms)}
    for name, old in sorted(stored.items(), key=lambda item: item[1].steps):
        for place in [by_name[name], *free] if name in by_name else free:
            if place in free and (settings := continuation(old, _as_watched(old, arms[place].settings))):
                result[place] = replace(arms[place], settings=settings, stored_name=name)
                free.remove(place)
                break
        else:
            found = min(filter(None, (mismatches(old, arm.settings) for arm in arms)), key=len, default=[])
            raise other_settings(folder, found or [f"it also has the arm {name}"])
    for place in free:
        if arms[place].name in stored:  # an arm that began at this length has since gone on
            result[place] = replace(arms[place], stored_name=f"{arms[place].name}-{digest(sorted(stored))}")
    return result


def _as_watched(stored: RunSettings, asked: RunSettings) -> RunSettings:
    """The first release's baselines watched no Python function of the other arms."""
    if stored.origin.release == 1 and not (stored.enforced or asked.enforced):
        unwatched = {name: None for name in ("advisor", "allowed") if getattr(stored, name) is None}
        return with_knowledge(asked, **unwatched)
    return asked
