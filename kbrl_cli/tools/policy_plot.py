"""`kbrl explain --map`: a run's policy map, from states that it plays now."""

from pathlib import Path

from kbrl_cli.atomic import write_bytes
from kbrl_cli.errors import UserError
from kbrl_cli.reports.policy_map import PolicyMap, policy_png
from kbrl_cli.runs.players import PlayerSource, SavedAgent
from kbrl_cli.runs.policy_sample import sample_policy

STEPS = 5000


def plot_policy(path: Path, who: PlayerSource, seed: int) -> list[str]:
    """Gives the two inputs that it is drawn over."""
    if not isinstance(who, SavedAgent) or who.mode == "rules":
        raise UserError(
            "--map shows a network beside the rules: give a run's folder, in a mode with its network"
        )
    if path.suffix.lower() != ".png" or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"--map takes a file name that ends in .png, in a folder that exists, not {path}")
    with who.open() as (task, player):
        policy = PolicyMap.of(*sample_policy(player, task, seed, STEPS))
    write_bytes(path, policy_png(policy, who.title))
    return policy.inputs
