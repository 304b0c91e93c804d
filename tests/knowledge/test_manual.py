"""The examples in the manual's pages on rules."""

import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
FILES = re.findall(
    r"```prolog\n% (\S+)\n(.*?)```", (DOCS / "rules.md").read_text(encoding="utf-8"), re.DOTALL
)
COMMANDS = re.findall(
    r"```\n\$ kbrl (.*?)\n(.*?)```", (DOCS / "checking.md").read_text(encoding="utf-8"), re.DOTALL
)


@pytest.mark.parametrize(("env", "rules"), FILES, ids=[env for env, _ in FILES])
def test_a_rule_file_plays_without_a_warning(env, rules, kbrl_json):
    found = kbrl_json("check", "my.bc", "--env", env, "--episodes", 3, rules=rules)
    assert found["warnings"] == (
        [] if found["rules"] or found["ranges"] else ["the file has no advice and no shield yet"]
    )


@pytest.mark.parametrize(("command", "shown"), COMMANDS, ids=[command for command, _ in COMMANDS])
def test_a_command_prints_what_is_shown(command, shown, kbrl):
    assert kbrl(*shlex.split(command)).stdout.split() == shown.split()
