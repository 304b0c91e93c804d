"""The parts of `teach`, and the baselines `clone` and `shape`."""

import math
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch

from kbrl_cli.algos.hyperparams import ALGOS, ON_POLICY
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.errors import UserError
from kbrl_cli.injection.levels import FULL, OFF, WEAK, Levels, Returns
from kbrl_cli.injection.losses import Prediction, teach
from kbrl_cli.injection.trust import RuleTrust
from kbrl_cli.knowledge.decision import Decision


def play(levels, outcome, episodes, prior=0.0):
    """`outcome` gives an episode's return and length. Gives each level's share of the steps."""
    steps = [0, 0, 0]
    for _ in range(episodes):
        levels.begin(0)
        total, length = outcome(levels.playing[0], levels.trials == [0])
        steps[levels.playing[0]] += length
        levels.end(0, total, length, prior)
    return np.array(steps) / sum(steps)


@pytest.mark.parametrize("seed", range(5))
def test_weighted_returns_equal_numpys(seed):
    values, weights = np.random.default_rng(seed).lognormal(size=(2, 20))
    returns = Returns()
    for value, weight in zip(values, weights, strict=True):
        returns.add(value, weight)
    assert returns.mean == pytest.approx(np.average(values, weights=weights))
    assert returns.variance == pytest.approx(np.cov(values, aweights=weights, ddof=0))


@pytest.mark.parametrize("best", [OFF, WEAK, FULL])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, -1e9)])
def test_the_best_level_is_found_in_any_units_and_gets_a_large_share_of_the_steps(best, scale, shift):
    levels, random = Levels(1, 0.33, 2, on_policy=False), Random(0)

    def outcome(level, _):
        return shift + scale * random.gauss(3 * (level == best), 1), 5 + 100 * (level == OFF)

    shares = play(levels, outcome, 1000)
    assert levels.best == best and shares[best] > 0.4
    assert shares[best + 1 :].sum() < 0.1 and all(shares[:best] > 0.15)


def test_advice_that_changes_no_return_gets_few_steps():
    levels = Levels(1, 0.33, 2, on_policy=False)
    assert play(levels, lambda *_: (-200, 200), 100, prior=1)[OFF] > 0.8 and levels.best == OFF


def test_an_agent_that_improves_in_every_episode_keeps_advice_until_it_has_caught_up():
    levels, skill = Levels(1, 0.33, 2, on_policy=False), iter(np.linspace(0, 2, 2000))

    def outcome(level, _):
        own = next(skill)
        return own + (1 - own) * level / FULL, 100

    play(levels, outcome, 900)
    assert levels.best == FULL
    play(levels, outcome, 1100)
    assert levels.best == OFF


def test_trials_decide_the_networks_level_where_exploration_hides_its_skill():
    levels = Levels(1, 0.33, 2, on_policy=False)
    shares = play(levels, lambda level, trial: (10 if trial and level == OFF else level, 10), 200)
    assert levels.best == OFF and shares[FULL] > 0.3


def test_an_on_policy_learner_meets_the_full_level_only_in_trials():
    levels, played = Levels(1, 0.33, 2, on_policy=True), set()
    play(levels, lambda level, trial: (played.add((level, trial)) or level, 10), 100)
    assert levels.best == FULL and (FULL, True) in played and (FULL, False) not in played


def test_the_network_keeps_a_level_that_leads_by_little_however_wildly_another_plays():
    levels, random = Levels(1, 0.33, 2, on_policy=False), Random(0)
    play(levels, lambda level, _: (random.gauss(*[(-9000, 9000), (700, 50), (800, 50)][level]), 30), 300)
    assert levels.best == FULL


def test_a_replaying_learner_keeps_exploring_without_advice_that_leads_to_a_dead_end(make, doors):
    levels = Levels(1, 0.33, 2, on_policy=False)
    play(levels, lambda level, _: (level, 10), 1000)
    assert 0.25 < levels.unadvised_steps / levels.steps < 0.35

    hyperparams = {"exploration_steps": 100, "exploration_final_eps": 0, "learning_starts": 0, "n_envs": 3}
    learner = make(hyperparams=hyperparams, **doors("go(0)."))
    learner.advance(111)
    own, explored = learner.guide.levels, []
    own.playing, own.trials, own.unadvised_steps = [FULL, OFF, OFF], [2], 40
    for _ in range(1000):
        learner._prefer()
        explored.append(learner._exploring)
    assert np.mean(explored, axis=0) == pytest.approx([0, 0.6, 0], abs=0.05)


@pytest.mark.parametrize(("on_policy", "level"), [(False, FULL), (True, WEAK)])
def test_the_network_has_trainings_level_while_trials_tell_nothing(on_policy, level):
    levels = Levels(1, 0.33, 2, on_policy)
    assert levels.best == level
    play(levels, lambda level, trial: (-600 if trial else level, 10), 100, prior=0.5)
    assert levels.best == level


def test_an_old_trial_stops_overruling_training():
    levels = Levels(1, 0.33, 2, on_policy=True)
    play(levels, lambda level, trial: (-level if trial else level, 10), 20, prior=1)
    assert (levels.best, levels.highest) == (OFF, WEAK)
    levels.playing[0] = levels._arms[0] = WEAK
    levels.end(0, WEAK, 5000, 1)
    assert levels.best == WEAK


def test_an_on_policy_learners_trials_grow_rare():
    for prior, share in ((1, 0.33), (0, 0.33**2)):
        levels, trials = Levels(1, 0.33, 2, on_policy=True), []
        play(levels, lambda level, trial, seen=trials: (seen.append(trial) or level, 10), 1000, prior)
        assert np.mean(trials) == pytest.approx(share, abs=0.01)


def test_rehearsals_leave_a_policys_own_logits_where_they_were(make, doors):
    hyperparams = {"n_steps": 64, "n_envs": 1, "advice_rehearsals": 32, "learning_rate": 0.01}
    options = {"env_kwargs": {"view": "multi"}, "allowed": "none"}
    learner = make("ppo", hyperparams=hyperparams, **options, **doors("go(A) if good(A)."))
    learner.policy.action_net.weight.data.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    learner._update = lambda rows: learner._note_log_probabilities()
    learner.advance(63)
    obs = learner.rollout.obs[:64].copy()
    before, _ = learner.advice_head(obs)
    learner.input_range = None
    learner.advance(64)
    after, advice = learner.advice_head(obs)
    assert np.ptp(after - before, axis=1).mean() < 0.05 and np.ptp(advice, axis=1).mean() > 4


@pytest.mark.parametrize("optimiser", ["RMSprop", "RMSpropTFLike", "Adam"])
def test_rehearsals_use_adam_and_leave_the_learners_optimiser_as_it_was(make, doors, optimiser):
    def advanced(rehearsals):
        hyperparams = {"optimizer_class": optimiser, "optimizer_eps": 1e-12, "advice_rehearsals": rehearsals}
        learner = make("a2c", hyperparams=hyperparams, **doors())
        learner.advance(16)
        return learner.optimiser

    plain, once = advanced(0), advanced(0.01)
    heads_bias = (once.weights - plain.weights)[-4:]
    assert heads_bias.abs().max() == pytest.approx(1e-3, rel=0.01)  # Adam's first step is the learning rate
    assert torch.equal(once.second, plain.second) and once.steps == plain.steps == 1
    assert once.rates[Rate.SECOND_DECAY] == plain.rates[Rate.SECOND_DECAY]


def test_trust_is_the_ratio_of_a_rules_leads_to_its_losses():
    fired = (0, frozenset({5})), (1, frozenset({6})), (2, frozenset({7}))
    decision = Decision.build(range(5, 9), advice={5, 6}, forbidden={7}, fired=fired)
    trust = RuleTrust(4, recency=0)
    trust.observe(decision, [3, 0, 99, 2], step=0, prior=0)
    trust.observe(decision, [0, 1, 99, 0.5], step=1, prior=0.5)
    # Rule 1 trails by 3, and then leads two rivals by 0.5. The forbidden action is no rival.
    assert trust.judged() == [1, (2 * 0.5 + 0.5) / 3, None, None]
    assert trust.masks(decision).tolist() == [[1, 1, 0, 1], [1, 0.5, 0, 0]]
    assert decision.masks[1].tolist() == [1, 1, 0, 0]


def test_the_head_learns_a_lead_of_bonus_times_trust_and_none_where_the_rules_are_silent():
    allowed, advised = torch.ones(2, 3), torch.tensor([[1, 0.5, 0], [0, 0, 0]])
    head, logits = (advised + 7).requires_grad_(), torch.randn(2, 3, requires_grad=True)
    teach(Prediction(logits, allowed, advised, torch.ones(()), head=head, bonus=4.0)).backward()
    assert head.grad.abs().max() < 1e-6 and not logits.grad.any()


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("view", ["multi", "image"])
def test_the_stock_network_gives_its_own_preferences_plus_the_heads(make, doors, algo, view):
    hyperparams = {"advice_trials": 0, "cnn": "small"}
    learner = make(algo, env_kwargs={"view": view}, hyperparams=hyperparams, **doors())
    learner.advance(48)
    head, obs = learner.advice_head, learner.tasks[0].obs[None]
    own, advice = head(obs)

    def lead(scores):
        return scores - scores.mean()

    assert head.scale > 0 and np.ptp(advice) > 1e-4
    np.testing.assert_allclose(lead(learner.scores(obs)), lead(own + head.scale * advice), atol=1e-4)
    head.set_scale(0)
    np.testing.assert_allclose(lead(learner.scores(obs)), lead(own), atol=1e-4)


@pytest.mark.parametrize("algo", ALGOS)
def test_advice_at_the_full_level_reaches_the_saved_network_before_rewards_do(make, doors, monkeypatch, algo):
    """Rewards do not depend on which door is good, and would favour the last."""
    monkeypatch.setattr(Levels, "best", FULL)
    hyperparams = {"advice_trials": 0, "rule_trust": False, "learning_rate": 0.02, "net_arch": [32]}
    replay = {"learning_starts": 999, "train_freq": 1}
    hyperparams |= {"n_steps": 64, "advice_rehearsals": 1} if algo in ON_POLICY else replay
    options = {"env_kwargs": {"view": "multi"}, "allowed": "none", "steps": 200}
    learner = make(algo, hyperparams=hyperparams, **options, **doors("go(A) if good(A)."))
    learner.advance(200)
    obs = np.array([[4, good] for good in range(4)])
    assert learner.predict(obs, deterministic=True)[0].tolist() == [0, 1, 2, 3]


def test_advice_leaves_the_values_and_their_targets_to_rewards(make, doors):
    """With no hidden layer, the head shares no weights with the values."""
    hyperparams = {"net_arch": [], "learning_starts": 999, "train_freq": 1, "advice_trials": 0}
    learner = make(hyperparams=hyperparams, allowed="none", **doors("go(0)."))
    initial = learner.target_weights.clone()
    learner.advance(100)
    assert learner.advice_head.scale > 0
    assert not torch.allclose(learner.optimiser.weights[: len(initial)], initial, atol=1e-3)
    assert torch.allclose(learner.target_weights, initial, atol=1e-5)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_one_run_tells_the_wrong_rule_from_the_right_one(run, doors, algo):
    """Door 3 always pays most."""
    rules = doors("go(3) if -good(0).\ngo(0) if good(0).\n-go(1).")
    hyperparams = {"learning_rate": 0.01, "gamma": 0.3}
    options = {"env_kwargs": {"view": "multi"}, "allowed": "none", "decay_steps": 200, "steps": 1500}
    folder = run(algo, hyperparams=hyperparams, **options, **rules)["folder"]
    right, wrong, shield = pd.read_csv(folder / "rules.csv").trust.tail(3)
    assert right == 1 and wrong < 0.25 and math.isnan(shield)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_clone_leaves_the_rules_after_its_steps(run, doors, algo):
    options = {"method": "clone", "eval_freq": 40, "allowed": "none"}
    folder = run(algo, hyperparams={"clone_steps": 40}, **options, **doors("go(0)."))["folder"]
    rates = pd.read_csv(folder / "progress.csv").advice_rate.tolist()
    assert rates[0] > 0.5 and rates[1:] == [0, 0]


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
@pytest.mark.parametrize(("penalty", "door"), [(0, 3), (10, 0)])
def test_shape_makes_the_advice_pay_and_never_steers(make, doors, algo, penalty, door):
    hyperparams = {"shape_penalty": penalty, "learning_rate": 0.03, "gamma": 0.1}
    options = {"method": "shape", "allowed": "none", "env_kwargs": {"view": "multi"}, "steps": 600}
    learner = make(algo, hyperparams=hyperparams, **options, **doors("go(0)."))
    learner.advance(600)
    assert learner.guide.advised_steps == 0
    assert learner.scores(learner.tasks[0].obs[None]).argmax() == door


def test_a_scripts_learner_takes_and_checks_the_methods_settings(model_for, new_env):
    assert model_for("ppo", new_env(), advice_bonus=3).advice_bonus == 3
    with pytest.raises(UserError, match="setting `advice_trials` should be less than or equal to"):
        model_for("ppo", new_env(), advice_trials=0.9)
