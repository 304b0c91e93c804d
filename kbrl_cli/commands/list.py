"""`kbrl list`."""

from pathlib import Path

from kbrl_cli import bundled
from kbrl_cli.commands import output
from kbrl_cli.commands.options import Json

LEARNERS = {
    "dqn": "DQN; n-step returns, squared error and the 2013 form are settings",
    "double-dqn": "DQN that picks the next action with the online network",
    "dueling-dqn": "DQN with separate value and advantage heads",
    "qrdqn": "quantile regression DQN",
    "a2c": "advantage actor-critic",
    "ppo": "proximal policy optimisation",
    "discrete-sac": "soft actor-critic for discrete actions",
}


def list(as_json: Json = False) -> None:
    """Name the environments, learners, methods and rule files."""
    from kbrl_cli.envs.catalog import BUILTINS
    from kbrl_cli.injection.methods import METHODS

    methods = {name: method.summary for name, method in METHODS.items()}
    rule_files = {path.name: _heading(path) for path in sorted(bundled.RULES.glob("*.bc"))}
    if as_json:
        output.print_json(
            {"environments": BUILTINS, "learners": LEARNERS, "methods": methods, "rules": rule_files}
        )
        return
    others = {"(others)": "any Gymnasium id with discrete actions, or file.py:Class"}
    sections = {
        "Environments (--env)": BUILTINS | others,
        "Learners (--algo)": LEARNERS,
        "Methods (--method)": methods,
        "Rule files (--rules)": rule_files,
    }
    for title, entries in sections.items():
        output.print_fields(entries, title)
        print()


def _heading(rule_file: Path) -> str:
    return rule_file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("%").strip()
