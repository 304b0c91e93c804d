"""Whole messages. Each entry of mistakes.txt is `=== ENV`, a rule file, `---` and what is printed."""

import re
from pathlib import Path

import pytest

_TEXT = Path(__file__).with_name("mistakes.txt").read_text(encoding="utf-8")
ENTRIES = re.findall(r"^=== (\S+)\n(.*?)^---\n(.*?)\n(?====|\Z)", _TEXT, re.MULTILINE | re.DOTALL)


def test_every_entry_is_read():
    assert len(ENTRIES) == _TEXT.count("\n---\n") > 0


@pytest.mark.parametrize(("env", "rules", "message"), ENTRIES, ids=[rules[:40] for _, rules, _ in ENTRIES])
def test_message(env, rules, message, kbrl):
    result = kbrl("check", "my.bc", "--env", env, rules=rules)
    assert (result.exit_code, result.stderr) == (2, message)
