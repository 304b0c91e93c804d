from pathlib import Path
from types import SimpleNamespace

import pytest

from kbrl_cli.errors import UserError
from kbrl_cli.sweeps import local
from kbrl_cli.sweeps.experiment import parse_experiment, parse_seeds, read_experiment
from kbrl_cli.sweeps.manifest import default_folder
from kbrl_cli.sweeps.plan import plan, runs_of

TABLE = """\
# Two learners × two discounts, 有无规则
env = "cartpole"
rules = ["none", "my rules.bc"]
method = "explore"
seeds = "0-2"
steps = 1e3

[hyperparams]
loss = "mse"

[vary]
gamma = [0.9, 0.99]

[[arms]]
label = "DQN 2013"
hyperparams.target_update_interval = 1

[[arms]]
algo = "double-dqn"
seeds = [7]
"""


def arms_of(**experiment):
    return plan(parse_experiment({"env": "cartpole", **experiment}))


def columns(arms, *names):
    return [tuple(arm.labels[name] for name in names) for arm in arms]


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Saves an experiment beside its rule file, away from the current folder."""
    monkeypatch.chdir(tmp_path)
    folder = Path("my work")
    folder.mkdir()
    (folder / "my rules.bc").write_text("move(left) if leaning(left).")

    def write(text, encoding="utf-8"):
        (folder / "table.toml").write_bytes(text.encode(encoding))
        return folder / "table.toml"

    return write


def test_seeds():
    assert parse_seeds("0-2, 7,1") == [0, 1, 2, 7]
    assert parse_seeds([5, "8-9"]) == [5, 8, 9]


def test_one_baseline_serves_every_method_and_schedule_and_watches_the_rules():
    arms = arms_of(rules=["none", "cartpole.bc"], method=["teach", "none", "mask"], vary={"p0": [0.2, 0.8]})
    assert columns(arms, "rules", "method", "variant") == [
        ("none", "none", ""),
        *[("cartpole.bc", method, f"p0={p0}") for method in ("teach", "mask") for p0 in (0.2, 0.8)],
    ]
    assert arms[0].settings.rules_text == arms[1].settings.rules_text is not None
    assert [arm.settings.p0 for arm in arms[1:3]] == [0.2, 0.8]


def test_a_baseline_of_two_rule_files_watches_neither():
    arms = arms_of(env="cartpole-v2", rules=["none", "cartpole-v2-cloud.bc", "cartpole-v2-precise.bc"])
    assert [arm.settings.rules_text is None for arm in arms] == [True, False, False]


def test_one_baseline_serves_every_value_of_a_constant_and_watches_those_that_are_set(written):
    file = written(
        'env = "cartpole"\nrules = ["none", "my rules.bc"]\nset = {far = 2}\nvary.rules.tol = [0, 0.01]'
    )
    file.with_name("my rules.bc").write_text(
        "let tol := 0.1.\nlet far := 1.\nmove(left) if pole_angle < tol & cart_position < far."
    )
    arms = plan(read_experiment(file))
    assert [(arm.variant, arm.settings.constants) for arm in arms] == [
        ("", {"far": 2}),
        ("rules.tol=0", {"far": 2, "tol": 0}),
        ("rules.tol=0.01", {"far": 2, "tol": 0.01}),
    ]
    with pytest.raises(UserError, match="did you mean `tol`"):
        plan(read_experiment(file), parse_experiment({"vary": {"rules.toll": [1]}}))


def test_a_preset_is_looked_for_beside_the_experiment(written):
    file = written('env = "cartpole"\nvary.preset = ["sb3", "mine.toml"]')
    file.with_name("mine.toml").write_text("[dqn]\nlearning_rate = 0.5")
    rates = [arm.settings.hyperparams["learning_rate"] for arm in plan(read_experiment(file))]
    assert rates == [1e-4, 0.5]


def test_a_varied_argument_goes_to_the_wrapper_that_states_it_or_is_named():
    stack, delay = "gymnasium.wrappers:FrameStackObservation", "gymnasium.wrappers:DelayObservation"
    wrappers = {"env": "CartPole-v1", "env_wrapper": [f"{stack}(stack_size=9)", delay]}
    (arm,) = arms_of(
        **wrappers, vary={"env_wrapper.stack_size": [2], "env_wrapper.DelayObservation.delay": [1]}
    )
    assert arm.settings.env_wrapper == [f"{stack}(stack_size=2)", f"{delay}(delay=1)"]
    with pytest.raises(UserError, match=r"write env_wrapper\.CLASS\.delay"):
        arms_of(**wrappers, vary={"env_wrapper.delay": [1]})


def test_arms_are_crossed_with_the_grid(written):
    arms = plan(read_experiment(written(TABLE)))
    assert columns(arms, "algo", "rules", "variant") == [
        (algo, rules, f"{label}gamma={gamma}")
        for algo, label in [("dqn", "arm=DQN 2013, "), ("double-dqn", "")]
        for rules in ("none", "my work/my rules.bc")
        for gamma in (0.9, 0.99)
    ]
    first = arms[0].settings
    assert (first.steps, first.hyperparams["gamma"], first.hyperparams["loss"]) == (1000, 0.9, "mse")
    assert (
        first.hyperparams["target_update_interval"]
        == 1
        < arms[4].settings.hyperparams["target_update_interval"]
    )
    assert [run.seed for run in runs_of(arms)] == [0] * 4 + [1] * 4 + [2] * 4 + [7] * 4


def test_flags_take_the_place_of_the_files_values(written):
    flags = parse_experiment({"seeds": "5", "steps": 10, "hyperparams": {"gamma": 0.5}, "rules": ["none"]})
    arms = plan(read_experiment(written(TABLE)), flags)
    assert columns(arms, "variant") == [("arm=DQN 2013",), ("",)]
    assert {(*arm.seeds, arm.settings.steps, arm.settings.hyperparams["gamma"]) for arm in arms} == {
        (5, 10, 0.5)
    }


def test_unlabelled_arms_are_named_by_what_sets_them_apart():
    arms = arms_of(arms=[{"steps": 10, "hyperparams": {"n_steps": n}} for n in (1, 3)])
    assert columns(arms, "variant") == [("n_steps=1",), ("n_steps=3",)]


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + TABLE, TABLE.replace("\n", "\r\n"), TABLE.replace(" = ", "\t=\t"), "\n\n" + TABLE.rstrip()],
    ids=["BOM", "CRLF", "tabs", "blank lines"],
)
def test_a_file_as_people_save_it_gives_the_clean_plan(written, saved):
    assert plan(read_experiment(written(saved))) == plan(read_experiment(written(TABLE)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("steps =", "stpes ="), "table.toml: unknown key `stpes`: did you mean `steps`?"),
        (TABLE.replace("label", "lable"), "unknown key `lable`: did you mean `label`?"),
        (TABLE.replace("gamma =", "gama ="), "unknown dqn setting `gama`: did you mean `gamma`?"),
        (TABLE.replace("[0.9, 0.99]", "0.9"), "should be a valid list, not 0.9"),
        (TABLE.replace("loss", "gamma"), "`hyperparams.gamma` is both set and varied"),
        (TABLE.replace('"double-dqn"', "3"), "`arms` #2 `algo` #1: input should be a valid string, not 3"),
        (TABLE.replace('"explore"', "explore"), "line 4, column 10"),
        ('env = "cartpole"\n[[arms]]\nlabel = "a"\n[[arms]]\nlabel = "b"', "have the same settings"),
        ('env = "cartpole"\narms = [{label = "a", steps = 1}, {label = "a"}]', "would both be reported as"),
        (
            f"[vary]\nsteps = {list(range(1, 100))}\ngamma = {[0.5] * 100}",
            "9,900 arms, and the limit is 2,000",
        ),
        ("#" * 1_000_001, "at most 1,000,000 bytes"),
    ],
    ids=range(11),
)
def test_mistakes_in_a_file(written, text, cause):
    with pytest.raises(UserError) as error:
        plan(read_experiment(written(text)))
    assert cause in str(error.value)


def test_another_encoding_is_named(written):
    with pytest.raises(UserError, match="not UTF-8"):
        read_experiment(written(TABLE, "utf-16"))


def test_ablation_switches_off_each_rule_but_no_definition(tmp_path):
    rules = tmp_path / "two.bc"
    rules.write_text("far if at(leftest).\nmove(left)\n  if leaning(left).\n-move(left) if far.")
    arms = arms_of(rules=["none", str(rules)], ablate=True)
    assert [(arm.without, arm.settings.without) for arm in arms[2:]] == [
        ("line 2: move(left) if leaning(left).", [0]),
        ("line 4: -move(left) if far.", [1]),
    ]


def test_ablation_counts_an_asp_block_as_one_rule(tmp_path):
    rules = tmp_path / "block.bc"
    rules.write_text("asp { advise(move(left)). }\nasp { unused. }")
    assert [arm.without for arm in arms_of(rules=str(rules), ablate=True)][1:] == [
        "line 1: asp { advise(move(left)). }"
    ]


def test_a_varied_count_is_labelled_as_a_whole_number():
    assert [arm.variant for arm in arms_of(vary={"steps": [1e2, 2e2]})] == ["steps=100", "steps=200"]


def test_more_seeds_find_the_same_default_folder():
    assert default_folder(arms_of(seeds="0-1")) == default_folder(arms_of(seeds="0-9"))
    assert default_folder(arms_of(steps=10)) != default_folder(arms_of(steps=20))


def test_jobs_that_do_not_fit_together_are_refused_if_chosen_and_else_reduced(monkeypatch, caplog):
    monkeypatch.setattr(local.psutil, "virtual_memory", lambda: SimpleNamespace(available=10 * 2**30))
    monkeypatch.setattr("kbrl_cli.cores.cores", lambda: 4)
    needs = [4 * 2**30] * 6
    with pytest.raises(UserError, match=r"4 runs at once need 16.0 GiB .* 10.0 GiB is free: give --jobs 2"):
        local.ThisMachine(4).fit(needs)
    local.ThisMachine().fit(needs)
    assert "running 2 at a time" in caplog.text


def test_a_containers_memory_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    (tmp_path / "memory.max").write_text("max\n")
    local.ThisMachine(1).fit([2**21])
    (tmp_path / "memory.max").write_text(f"{2**20}\n")
    with pytest.raises(UserError, match="one run needs"):
        local.ThisMachine(1).fit([2**21])


def test_the_manuals_experiment_has_the_runs_that_it_says(written):
    manual = (Path(__file__).parents[2] / "docs/sweeps.md").read_text(encoding="utf-8")
    experiment = manual.partition("```toml")[2].partition("```")[0]
    assert f"these {len(runs_of(plan(read_experiment(written(experiment)))))} runs" in manual


def test_one_baseline_serves_all_values_of_a_methods_setting():
    experiment = {"env": "cartpole", "rules": ["none", "cartpole.bc"], "vary": {"advice_bonus": [1, 2]}}
    assert [arm.variant for arm in plan(parse_experiment(experiment))] == [
        "",
        "advice_bonus=1",
        "advice_bonus=2",
    ]
