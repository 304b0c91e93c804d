import json

import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from kbrl_cli.commands.app import app
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.world import World, layout_of


@pytest.fixture
def kbrl(tmp_path, monkeypatch):
    """Runs a command in an empty folder, after writing any `rules` to my.bc there."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, rules=None):
        if rules is not None:
            (tmp_path / "my.bc").write_bytes(rules if isinstance(rules, bytes) else rules.encode())
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def kbrl_json(kbrl):
    def run(*arguments, rules=None):
        result = kbrl(*arguments, "--json", rules=rules)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def toy():
    """Rules for a world of four numbers and the actions `go(0)` to `go(3)`."""

    def build(text, space=None, actions=range(4), **options):
        vocabulary = ("toy.bc", f"action go(A) := A for A in {actions[0]}..{actions[-1]}.")
        layout = layout_of(spaces.Box(-9, 9, (4,)) if space is None else space)
        return Rules("my.bc", text, World("toy", layout, actions, vocabulary), **options)

    return build
