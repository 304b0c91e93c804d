"""The actions that are executed, the probabilities that on-policy learners give them, and the tally."""

import numpy as np
import pandas as pd
import pytest
import torch

from kbrl_cli.errors import UserError
from kbrl_cli.injection.behaviour import behaviour
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.methods import METHODS
from kbrl_cli.injection.sb3.wrapper import Decisions
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.tally import Tally
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.runs.settings import resolve

POLICY = [0.1, 0.3, 0.1, 0.5]


def probabilities(decision, p, method, replace=False, logits=None):
    steering = METHODS[method].steering("replace" if replace else "mask")
    logits = torch.tensor([POLICY]).log() if logits is None else logits
    return behaviour(steering, logits, torch.tensor(decision.masks)[None], torch.tensor([p]))[1][0].exp()


def decide(advice=(), forbidden=()):
    return Decision.build(range(4), advice, forbidden)


@pytest.mark.parametrize(
    ("decision", "p", "method", "replace", "wanted"),
    [
        (decide(), 0.5, "override", False, POLICY),
        (decide([0, 1]), 0.0, "mask", False, POLICY),
        (decide([0, 1]), 1.0, "override", False, [0.4, 0.6, 0, 0]),
        (decide([0, 1]), 1.0, "mask", False, [0.25, 0.75, 0, 0]),
        (decide([], [3]), 0.5, "mask", False, [0.2, 0.6, 0.2, 0]),
        (decide([], [2, 3]), 0.5, "override", True, [0.4, 0.6, 0, 0]),
        (decide([0, 1], [3]), 0.5, "override", False, [0.25, 0.65, 0.1, 0]),
        (decide([0, 1], [3]), 0.5, "mask", False, [0.225, 0.675, 0.1, 0]),
        (decide([0, 3], [2, 3]), 0.5, "override", True, [0.7, 0.3, 0, 0]),
    ],
)
def test_behaviour_probabilities_are_the_worked_out_ones(decision, p, method, replace, wanted):
    np.testing.assert_allclose(probabilities(decision, p, method, replace), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "replace"), [("teach", False), ("override", False), ("override", True), ("mask", False)]
)
@pytest.mark.parametrize("decision", [decide([0, 1], [3]), decide([0, 3]), decide([], [1])])
def test_behaviour_probabilities_are_the_frequencies_of_executed_actions(method, replace, decision):
    guide, draws = Guide(METHODS[method], "replace" if replace else "mask", seed=0), 20_000
    sampled = np.log(POLICY) + np.random.default_rng(0).gumbel(size=(draws, 4))
    actions = [
        guide.choose(Decisions(decide(), decision, 0.0), preferences, 0.8, False)
        for preferences in sampled.tolist()
    ]
    # Three and a half standard errors; the two methods differ by up to 0.1.
    np.testing.assert_allclose(
        np.bincount(actions, minlength=4) / draws, probabilities(decision, 0.8, method, replace), atol=0.0125
    )


@pytest.mark.parametrize("method", ["override", "mask"])
@pytest.mark.parametrize("p", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("decision", [decide(), decide([0]), decide([0], [1, 2, 3]), decide(range(4))])
def test_gradients_are_finite_at_the_extremes(method, p, decision):
    logits = torch.tensor([[-60.0, 0.0, 60.0, 1.0]], requires_grad=True)
    found = probabilities(decision, p, method, logits=logits)
    found.max().log().backward()
    assert found.sum().item() == pytest.approx(1) and logits.grad.isfinite().all()


def test_the_pairing_whose_probabilities_we_lack_is_refused(options, doors):
    with pytest.raises(UserError, match="wrong probabilities"):
        resolve(**options("ppo", method="mask", shield_mode="replace", **doors()))


def test_explore_advises_exactly_the_exploring_steps():
    guide, decision = Guide(METHODS["explore"], seed=0), Decisions(decide(), decide([1], [3]), 0.0)
    assert guide.choose(decision, POLICY[::-1], 0.0, exploring=True) == 1
    assert guide.choose(decision, POLICY[::-1], 1.0, exploring=False) == 0


def test_the_advice_rate_follows_the_schedule(run, doors):
    assert Schedule(0.8, 0.5, 100).at(200) == 0.2
    timing = {"p0": 0.8, "decay": 0.25, "decay_steps": 1000, "steps": 2000, "eval_freq": 1000}
    summary = run(
        method="override", hyperparams={"train_freq": 2000}, allowed="none", **timing, **doors("go(1).")
    )
    progress = pd.read_csv(summary["folder"] / "progress.csv")
    assert progress.advice_probability.tolist() == [0.2, 0.05]
    np.testing.assert_allclose(progress.advice_rate, np.array([0.6, 0.15]) / np.log(4), atol=0.04)


# Door 3 is closed and door 1 is good. Each step is (proposed, executed action, times).
STEPS = [(3, 1, 1), (3, 0, 2), (0, 1, 4), (0, 0, 8), (1, 1, 16)]
SHIELD, ADVICE = [31, 3, 28], [31, 5, 16]
FORBID, ADVISE = "forbid(go(A)) :- holds(closed(A)).", "advise(go(A)) :- holds(good(A))."


@pytest.mark.parametrize(
    ("rules", "python", "wanted"),
    [
        ("-go(A) if closed(A).\ngo(A) if good(A).", False, [SHIELD, ADVICE]),
        (f"asp {{ {FORBID} }}\nasp {{ {ADVISE} }}", False, [SHIELD, ADVICE]),
        (f"asp {{ {FORBID} {ADVISE} }}", False, [ADVICE]),
        ("go(2) if good(2).", True, [[0, 0, 0], ADVICE, SHIELD]),
        ("-go(A) if closed(A).\nasp { advise(go(3)). }", False, [SHIELD, [31, 0, 3]]),
    ],
)
def test_the_tally_of_each_kind_of_rule(make, doors, tiny_envs, rules, python, wanted):
    functions = {"advisor": f"{tiny_envs}:good_door", "allowed": f"{tiny_envs}:open_doors"} if python else {}
    start = 0 if python else 5
    task = make(env_kwargs={"start": start}, **doors(rules, start), **functions).tasks[0]
    tally, decision = Tally(task.rules), task.rules.decide(np.zeros(2), {"closed": 3, "good": 1})
    for proposed, action, times in STEPS:
        for _ in range(times):
            tally.add(decision, proposed, action)
    assert tally.take() == wanted
    assert not np.any(tally.take())
