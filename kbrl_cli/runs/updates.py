"""Refusing a run that would end before its network is ever updated."""

from kbrl_cli.errors import UserError
from kbrl_cli.runs.settings import RunSettings


def refuse_no_update(settings: RunSettings) -> None:
    """A preset's warm-up may outlast a run, so that a short trial of a command needs no other option."""
    hyperparams, steps, given = settings.hyperparams, settings.steps, settings.origin.given
    n_envs = hyperparams["n_envs"]
    if "learning_starts" not in hyperparams:
        if (rollout := hyperparams["n_steps"] * n_envs) > steps:
            raise UserError(
                f"{settings.algo} first learns after a rollout of {rollout:,} steps (n_steps × n_envs), and "
                f"this run has {steps:,}: raise -n, or lower n_steps with --hyperparams"
            )
        return
    if hyperparams["gradient_steps"] == 0:
        raise UserError("with gradient_steps 0 nothing would be learnt: give 1 or more, or -1")
    every = hyperparams["train_freq"] * n_envs
    first = (hyperparams["learning_starts"] // every + 1) * every
    own = [name for name in ("learning_starts", "train_freq", "n_envs") if f"hyperparams.{name}" in given]
    if first > steps and ("learning_starts" in own or (own and every > steps)):
        raise UserError(
            f"{settings.algo} would first learn at step {first:,}, and this run has {steps:,}: "
            f"raise -n, or lower {' or '.join(own)} with --hyperparams"
        )
