"""The whole of `kbrl distill`: open the run, search, write the file, and measure it on fresh episodes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.envs.rule_files import build_rules
from kbrl_cli.errors import UserError
from kbrl_cli.runs.evaluation import RULES_ALONE, episode_seeds, evaluate
from kbrl_cli.runs.known_envs import is_cheap
from kbrl_cli.runs.players import SavedAgent
from kbrl_cli.runs.saved import open_run
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.seeding import Stream
from kbrl_cli.tools.check import EPISODES, check_rules
from kbrl_cli.tools.distill.playing import Chains, Place, Rollouts, count_rules, exploring, following, without
from kbrl_cli.tools.distill.search import RuleSearch
from kbrl_cli.tools.distill.writing import RuleWriter

MOST_RULES, MOST_EXCEPTIONS = 30, 8
STEPS, ATARI_STEPS, LEAST_STEPS = 500_000, 300_000, 30_000
FRESH = 0.04  # the share of the steps that each fresh measurement may take


@dataclass
class Distilled:
    text: str
    rules: int
    written: list[dict[str, Any]]
    """Each new rule, with the `share` of the steps that it decides and, in an amendment, its `gain`."""
    curve: list[dict[str, Any]]
    """The best file of each length in the search: its `rules`, `return` and `episodes`."""
    episodes: int
    returns: dict[str, float]
    """In those fresh episodes: of the `file`, the `network`, `random` play, and the rules `before`."""
    share: float | None
    """How much of the way to the network's return the file goes, from random play or the rules before."""
    warnings: list[str]


def distill_run(
    agent: SavedAgent,
    amend: bool,
    most: int | None,
    steps: int | None,
    seed: int,
    on_size: Callable[[int], None],
) -> Distilled:
    """`on_size` hears of each number of rules as the search comes to it."""
    with open_run(agent.folder, "agent", agent.best, **agent.named) as (settings, task, player):
        if task.encoder.is_image:
            raise UserError(
                "this run learnt from pixels, and rules are about numbers: train one that sees numbers "
                "(on Atari, --obs objects or --obs ram), and distill that"
            )
        if amend and settings.rules_text is None:
            raise UserError("--amend adds to a rule file, and this run had none: name one with --rules")
        if amend and settings.without:
            raise UserError("this run had a rule switched off: name the file to amend with --rules")
        steps = steps or _budget(settings)
        assert player.scores is not None
        rollouts = Rollouts(task, player.scores, settings.final_max_steps, seed)
        search = RuleSearch(rollouts, amend, steps, seed)
        components = len(search.outline.chains_of)
        chains = search.run(most or (MOST_EXCEPTIONS if amend else max(MOST_RULES, 6 * components)), on_size)
        chains, gains = search.with_gains(chains) if amend else (chains, {})
        writer = RuleWriter(
            settings, task.rules or build_rules(None, "none", task.env), search.outline, search.conditions
        )

        episodes = int(np.clip(FRESH * steps / search.length, 2, EPISODES))
        seeds = episode_seeds(seed, Stream.USER_EPISODES, episodes)
        fired = Counter[Place | None]()
        rollouts.mean_return(following(search.outline, chains, fired), seeds)
        figures = {place: {"share": fired[place] / fired[None]} for place in writer.rules(chains)}
        for place, gain in gains.items():
            figures[place]["gain"] = gain
        returns = {"network": rollouts.mean_return(exploring(0), seeds)}
        returns["random"] = rollouts.mean_return(exploring(1), seeds)

    chains, kept, warnings = _checked(settings, writer, chains, amend)
    figures = dict(zip(writer.rules(chains), (figures[place] for place in kept), strict=True))
    draft = _with_text(settings, writer.write(chains, [], {}), amend)
    returns["file"] = _score(draft, seeds)
    if amend:
        returns["before"] = _score(settings, seeds)
    start = returns["before" if amend else "random"]
    way = returns["network"] - start
    header = _header(agent.folder, settings, count_rules(chains), returns, episodes)
    return Distilled(
        text=writer.write(chains, header, {place: _remark(**each) for place, each in figures.items()}),
        rules=count_rules(chains),
        written=[{"rule": text} | figures[place] for place, text in writer.rules(chains).items()],
        curve=search.curve(),
        episodes=episodes,
        returns=returns,
        share=(returns["file"] - start) / way if search.is_ahead and way > 0 else None,
        warnings=warnings,
    )


def _budget(settings: RunSettings) -> int:
    """A simulator of unknown speed gets five times the steps of its training, as these need no updates."""
    most = ATARI_STEPS if is_atari(settings.env) else STEPS
    return most if is_cheap(settings) else int(np.clip(5 * settings.steps, LEAST_STEPS, most))


def _with_text(settings: RunSettings, text: str, amend: bool) -> RunSettings:
    changes = {"rules": "the new file", "rules_text": text, "without": [], "constants": {}}
    return settings.model_copy(update=changes | ({} if amend else {"advisor": None}))


def _score(settings: RunSettings, seeds: list[int]) -> float:
    with open_tasks(settings, 1) as tasks:
        return evaluate(RULES_ALONE, tasks, seeds, settings.final_max_steps).mean_return


def _checked(
    settings: RunSettings, writer: RuleWriter, chains: Chains, amend: bool
) -> tuple[Chains, list[Place], list[str]]:
    """Without the new rules that `kbrl check` never sees fire; the places kept; its other warnings.

    The writer is told of the user's rules that the exceptions keep from ever firing.
    """
    rules = writer.rules(chains)
    text = writer.write(chains, [], {place: f"<{place}>" for place in rules})
    result, lines = check_rules(_with_text(settings, text, amend)), re.split(r"\r?\n", text)
    new = {
        number: place
        for number, line in enumerate(lines, 1)
        for place in rules
        if line.endswith(f"<{place}>")
    }
    idle = {new[rule.line]: rule.line for rule in result.never_fire if rule.line in new}
    chains, settled = without(chains, idle), list(idle.values())
    for position, rule in enumerate(rule for rule in result.rules if rule.line not in new):
        if amend and not rule.fired and writer.retire(chains, position):
            settled.append(rule.line)
    starts = tuple(f"line {number} " for number in settled)
    # The lines have moved by now, and each warning quotes its rule.
    warnings = [
        re.sub(r"^line \d+", "a rule", each) for each in result.warnings if not each.startswith(starts)
    ]
    return chains, [place for place in rules if place not in idle], warnings


def _remark(share: float, gain: float | None = None) -> str:
    steps = f"{share:.0%} of steps" if share >= 0.005 else "under 1% of steps"
    return steps if gain is None else f"exception, gain {gain:+.3g}, {steps}"


def _header(
    folder: Path, settings: RunSettings, count: int, returns: dict[str, float], episodes: int
) -> list[str]:
    source = f"the run {folder.resolve().name} ({settings.algo} on {settings.env})"
    scores = f"Mean return in {episodes} fresh episodes: {returns['file']:.4g} for this file alone, "
    if "before" in returns:
        scores += f"{returns['before']:.4g} before, {returns['network']:.4g} for the network."
        lines = [f"Amended with {count} exception{'s' * (count != 1)} from {source}.", scores]
        lines += ["An exception's gain is what the return falls by without it."] * bool(count)
    else:
        scores += f"{returns['network']:.4g} for the network, {returns['random']:.4g} for random play."
        lines = [f"Distilled from {source}.", scores]
    outside = {"--allowed": settings.allowed, "--advisor": "before" in returns and settings.advisor}
    return lines + [
        f"This file does not hold {flag} {name}: give that again." for flag, name in outside.items() if name
    ]
