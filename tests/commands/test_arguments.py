import json
import math
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli import literals
from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.commands.options import repeat_list_flags
from kbrl_cli.commands.progress import TimeLeft
from kbrl_cli.errors import UserError
from kbrl_cli.injection.methods import METHODS


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-1", -1),
        ("false", False),
        ("None", None),
        ("8x8", "8x8"),
        ("lin_1e-3", "lin_1e-3"),
        ("maps/my map.txt", "maps/my map.txt"),
        ("'64'", "64"),
        ("(64,64)", (64, 64)),
        ("{1: ((2,), -inf)}", {1: ((2,), -math.inf)}),
        ("dict(net_arch=[8], activation_fn=nn.ReLU)", {"net_arch": [8], "activation_fn": "nn.ReLU"}),
    ],
)
def test_literals(text, value):
    assert literals.literal(text) == value


def test_a_value_is_never_evaluated(tmp_path):
    with pytest.raises(UserError, match="is not a literal"):
        literals.literal(f"open('{tmp_path}/made', 'w')")
    assert not (tmp_path / "made").exists()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("01e.-_,:=[](){}'\"*abdict \0é", max_size=14))
def test_any_text_gives_storable_values_or_a_message(text):
    with suppress(UserError):
        values = [literals.literal(text), literals.alternatives(text)]
        assert literals.from_json(json.loads(json.dumps(literals.to_json(values)))) == values
        assert literals.literal(literals.written(values[0])) == values[0]


def test_alternatives():
    assert literals.alternatives("0.9,0.99") == [0.9, 0.99]
    assert literals.alternatives("4x4,8x8") == ["4x4", "8x8"]
    assert literals.alternatives("[64],[64,64]") == [[64], [64, 64]]
    assert literals.alternatives("(1,2),'a,b',8x8") == [(1, 2), "a,b", "8x8"]
    wrappers = literals.alternatives("none,a/w.py:A(x=1, y=')'),pkg.B(2),[w.py:A,pkg:B(z=(1,2))],[]")
    assert wrappers == [None, "a/w.py:A(x=1, y=')')", "pkg.B(2)", ["w.py:A", "pkg:B(z=(1,2))"], []]
    with pytest.raises(UserError, match="is not a literal"):
        literals.alternatives("np.array([1]),2")


def test_list_flags_take_several_values_and_leave_a_file_alone():
    line = "--hyperparams a:1 b:2 my.toml --obs-keys=x y -n 5"
    repeated = "--hyperparams a:1 --hyperparams b:2 my.toml --obs-keys=x --obs-keys y -n 5"
    assert repeat_list_flags(line.split()) == repeated.split()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --env cartpol", "unknown environment `cartpol`: did you mean `cartpole`?"),
        ("train --env cartpole --algo dqm", "unknown learner `dqm`: did you mean `dqn`?"),
        ("train --env cartpole --hyperparams gama:0.9", "unknown dqn setting `gama`: did you mean `gamma`?"),
        ("train --env cartpole --hyperparams gamma=0.9", "takes key:value pairs"),
        ("train --env cartpole --hyperparams gamma:1 gamma:0", "gives `gamma` twice"),
        ("train --env cartpole --rules absent.bc", "unknown rule file `absent.bc`"),
        ("train --env Pendulum-v1 --levels 1", "levels"),
        ("train --env cartpole --rules pong.bc", "pong.bc:2"),
        ("train --env cartpole -n 1.5", "`1.5` is not a whole number"),
        ("train --env cartpole -n 1e999999", "is too large"),
        ("train --env cartpole -n 0", "`steps`"),
        ("train --env cartpole --seed -1", "'--seed': it should be at least 0"),
        ("train --env cartpole -n 1e12 --hyperparams buffer_size:1e12", "GiB of memory"),
        ("sweep --env cartpole -n 1e12 --hyperparams buffer_size:1e12", "GiB of memory"),
        ("train --env cartpole --device gpu", "should be auto, cpu, cuda or cuda:N, not 'gpu'"),
        ("train --env cartpole --no-compile --tensorboard-log /dev/null/x", "cannot log for TensorBoard"),
        ("sweep --env cartpole --algo dqn ppo", "several values go between commas"),
        ("sweep", "no environment is named"),
        ("sweep absent.toml", "cannot read absent.toml"),
        (
            "sweep --env cartpole --algo dqn,ppo --rules cartpole.bc --method explore",
            "which ppo does not make",
        ),
        ("sweep --env cartpole --seeds 9-0", "`9-0` is no seed or range"),
        ("sweep --env cartpole --seeds 0-99999999999", "at most 100,000 runs"),
        ("sweep --env cartpole --jobs 0", "--jobs should be at least 1"),
        ("sweep --env cartpole --ablate", "no rule, feature or progress"),
        ("sweep --env cartpole --vary algo:dqn,ppo", "`algo` does not go under `vary`"),
        ("eval", "nothing to play"),
        ("eval absent", "absent is not a run's folder: there is no such folder"),
        ("eval --env cartpole --episodes 0", "'--episodes': it should be at least 1, not 0"),
        ("eval . --max-episode-steps -3", "'--max-episode-steps': it should be at least 1"),
        ("explain absent --step 3", "there is no folder absent"),
        ("init a.bc --out b.bc --env cartpole", "leave one out"),
        ("eval --env cartpole --mode agent", "needs a learner"),
    ],
)
def test_a_mistake_names_its_cause_and_leaves_nothing(kbrl, tmp_path, line, cause):
    result = kbrl(f"{line} --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kbrl_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sweep" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "gymnasium", "pandas", "clingo", "rich"}


def test_list_names_every_learner_and_method(kbrl):
    listed = json.loads(kbrl("list --json").stdout)
    assert (tuple(listed["learners"]), tuple(listed["methods"])) == (tuple(ALGOS), tuple(METHODS))
    assert "pong.bc" in kbrl("list").stdout


def test_time_left_leaves_out_the_work_done_before_resuming():
    times = iter([100, 110])
    time_left = TimeLeft(lambda: next(times))
    assert time_left.describe(0.5) == ""
    assert time_left.describe(0.6) == "0:00:40 left"


def test_a_dry_run_lists_the_runs_and_writes_nothing(kbrl, tmp_path):
    seeds = ",".join(map(str, range(100)))
    line = (
        f"sweep --env cartpole --algo dqn --algo ppo --vary gamma:0.9,0.99 --seeds {seeds} -n 1e3 --dry-run"
    )
    runs = json.loads(kbrl(f"{line} --json").stdout)["runs"]
    assert len({run["folder"] for run in runs}) == 400
    assert {(run["algo"], run["variant"], run["steps"]) for run in runs} == {
        (algo, f"gamma={gamma}", 1000) for algo in ("dqn", "ppo") for gamma in (0.9, 0.99)
    }
    assert kbrl(line).stdout.startswith("400 runs in 4 arms")
    assert list(tmp_path.iterdir()) == []
