"""No command executes a forbidden action. The environments write down each one that they are given."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kbrl_cli import load_agent
from kbrl_cli.envs.imports import import_object
from kbrl_cli.errors import UserError

DIAL, LOW = "run_envs.py:Dial", "run_envs.py:low_settings"
NAMES = "action set(A) := A for A in 0..2.\n"
OBS = np.float32([0.5, 0.5])


@pytest.fixture
def reckless(tiny):
    """Trains an agent that has learnt to take the unsafe setting, which pays most."""

    def trained(**options):
        hyperparams = {"gamma": 0, "n_steps": 1, "learning_rate": 0.03, "train_freq": 4}
        tiny(DIAL, hyperparams=hyperparams, **options)
        Path("unsafe").unlink()
        Path("safe.bc").write_text(NAMES + "-set(2).")

    return trained


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_shielded_run_never_plays_unshielded(tiny, algo):
    Path("stiff.bc").write_text(NAMES + "-set(2).\n-set(1) if obs[0] > 0.3.\n-set(0) if obs[0] <= 0.3.")
    summary = tiny(DIAL, algo=algo, rules="stiff.bc", method="override")
    assert not Path("unsafe").exists()
    rows = pd.read_csv("run/eval.csv").set_index("mode")
    assert set(rows.index) == {"agent", "final", "rules", "random"}
    assert summary["forbidden_choices"] == pytest.approx(rows.forbidden_choices["final"])
    assert 0 < summary["forbidden_choices"] <= 1


@pytest.mark.parametrize("options", ["", "--allowed env", "--allowed env --method none"])
def test_legal_moves_are_obeyed_by_every_command(result, options):
    env = "--env run_envs.py:Shelves"
    summary = result(f"train {env} {options} --algo ppo -n 512 --no-compile --out run")
    for mode in ("agent", "unshielded"):
        assert result(f"eval run {env} --mode {mode}")["mean_return"] > 0
    result(f"eval {env}")
    assert not Path("illegal").exists() and summary["random_return"] > 0


def test_allowed_none_ignores_legal_moves(tiny, result):
    tiny("run_envs.py:Crates", "bound")
    assert not Path("illegal").exists()
    result("eval bound --env run_envs.py:Crates --allowed none")
    Path("illegal").unlink()
    tiny("run_envs.py:Crates", "free", allowed="none")
    assert Path("illegal").exists()
    with pytest.raises(UserError, match="legal_moves is False there and True here"):
        tiny("run_envs.py:Crates", "free")


@pytest.mark.parametrize("shield", [f"--allowed {LOW}", "--rules safe.bc"])
def test_eval_enforces_a_given_shield_on_a_baseline(reckless, result, shield):
    reckless()
    scores = result(f"eval run --env {DIAL} {shield}")
    assert not Path("unsafe").exists()
    assert (scores["violations"], scores["forbidden_choices"]) == (0, 1)
    assert result(f"eval run --env {DIAL} {shield} --mode unshielded")["violations"] == 50
    assert len(Path("unsafe").read_text()) == 50


def test_a_file_that_a_baseline_watched_stays_only_watched(reckless, result):
    reckless(method="none", rules_text=NAMES + "-set(0).\n-set(1).\ncount paid := reward > 0.")
    scores = result(f"eval run --env {DIAL} --allowed {LOW}")
    assert (scores["violations"], scores["counts"]) == (50, {"paid": 50}) and not Path("unsafe").exists()


@pytest.mark.parametrize("shield", [{"allowed": LOW}, {"rules": "safe.bc"}])
def test_load_agent_enforces_a_given_shield_on_a_baseline(reckless, shield):
    reckless()
    assert load_agent("run").act(OBS) == 2 != load_agent("run", **shield).act(OBS)


def test_under_new_rules_a_network_still_gets_its_own_rules_memory(tiny, result):
    memory = NAMES + "-set(A) if did(set(A)).\nset(0) if within(2, obs[0] > 0.5)."
    tiny(DIAL, rules_text=memory, method="override", steps=40)
    Path("idle.bc").write_text(NAMES + "-set(0) if once(obs[0] > 2).")
    own = result(f"eval run --env {DIAL} --mode unshielded")["mean_return"]
    assert 5 < own < 15  # it does not always take one action
    for rules in ("idle.bc", "none"):
        assert result(f"eval run --env {DIAL} --rules {rules}")["mean_return"] == own

    Path("unsafe").unlink()
    Path("safe.bc").write_text(NAMES + "-set(2).\n-set(1) if did(set(1)).")
    result(f"eval run --env {DIAL} --rules safe.bc")
    agent = load_agent("run", rules="safe.bc")
    actions = "".join(str(agent.act(OBS)) for _ in range(8))
    assert not Path("unsafe").exists() and "2" not in actions and "11" not in actions


def test_load_agent_obeys_legal_moves_and_needs_the_environment_for_them(tiny):
    tiny("run_envs.py:Shelves")
    with pytest.raises(UserError, match="pass it as env="):
        load_agent("run")
    env = import_object("run_envs.py:Shelves")()
    agent = load_agent("run", env=env)
    for seed in range(10):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            obs, _, over, _, _ = env.step(agent.act(obs))
    assert not Path("illegal").exists()
    assert load_agent("run", allowed="none").act(obs) in range(5)  # where no move is legal


def test_load_agent_reads_a_mask_in_the_observation(tiny):
    tiny("run_envs.py:OpenShelves")
    agent = load_agent("run")
    assert [agent.act({"action_mask": mask}) for mask in np.eye(5, dtype=np.int8)] == [0, 1, 2, 3, 4]


def test_a_shield_that_reads_beneath_wrappers_needs_the_environment(tiny):
    wrapper = "gymnasium.wrappers:FrameStackObservation(stack_size=2)"
    tiny("cartpole", env_wrapper=[wrapper], rules_text="-move(right) if cart_position > 0.5.")
    with pytest.raises(UserError, match="pass the environment as env="):
        load_agent("run")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_observation_that_is_not_a_number_is_an_error(tiny, value):
    tiny(DIAL)
    with pytest.raises(UserError, match="NaN or infinity"):
        load_agent("run").act([value, 0])


def test_loading_an_agent_initialises_no_gpu(tiny, monkeypatch):
    tiny(DIAL)
    asked = []
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_rng_state", asked.append)
    monkeypatch.setattr("torch.cuda.set_rng_state", lambda *_: None)
    load_agent("run")
    assert not asked
