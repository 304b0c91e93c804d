"""Worked cases, from rule text through `kbrl explain` to the sorted answer."""

import json
from pathlib import Path

import pytest

CASES = [
    case
    for path in sorted(Path(__file__).with_name("cases").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, kbrl):
    flag = "state" if "state" in case else "fluents"
    result = kbrl(
        "explain", "my.bc", "--env", case["env"], f"--{flag}", case[flag], "--json", rules=case["rules"]
    )
    if "error_mentions" in case:
        assert (result.exit_code, result.stdout) == (2, "")
        assert [word for word in case["error_mentions"] if word not in result.stderr] == []
    else:
        assert result.exit_code == 0, result.stderr
        answer = json.loads(result.stdout)
        keys = ("advised", "forbidden", "dead_end")
        assert [answer[key] for key in keys] == [case[key] for key in keys]
