"""Targets, and what they are made from, against worked-out values."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from kbrl_cli.algos.build import build_learner
from kbrl_cli.algos.hyperparams import ALGOS, ON_POLICY
from kbrl_cli.algos.networks import ActorCritic
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.algos.updates.on_policy import Column
from kbrl_cli.errors import UserError
from kbrl_cli.injection.losses import Prediction, shield_loss

REPLAYING = [algo for algo in ALGOS if algo not in ON_POLICY]
NO_UPDATES = {"train_freq": 1000}


def statistics_on(learner, picks):
    """The losses of a batch, by an update that moves no weight."""
    learner.picks[:] = picks
    learner.optimiser.step(0.0)
    return learner.optimiser.statistics()


def set_outputs(network, outputs):
    """Make a network with no hidden layer give `outputs` in every state."""
    network.q_net[-1].weight.data.zero_()
    network.q_net[-1].bias.data.copy_(torch.tensor(outputs))


def one_transition(learner):
    """Leave one step in the replay: action 1, reward 2, and a next state in which 3 is forbidden."""
    masks = np.array([[1, 1, 1, 0], [1, 0, 0, 0]], np.float32)  # the advice, of 0, must mask no target
    learner.replay.add(0, 1, 2.0, np.zeros(2), masks, final=False)


@pytest.mark.parametrize(("algo", "next_value"), [("dqn", 30), ("double-dqn", 20)])
def test_dqn_and_double_dqn_have_their_own_targets(make, algo, next_value):
    learner = make(algo, hyperparams={"net_arch": [], "gamma": 0.5, "loss": "mse"})
    set_outputs(learner.q_net, [1.0, 4.0, 2.0, 9.0])
    set_outputs(learner.q_net_target, [10.0, 20.0, 30.0, 90.0])
    one_transition(learner)
    assert statistics_on(learner, 0)["train/loss"] == (2 + 0.5 * next_value - 4) ** 2


def test_discrete_sac_has_a_soft_target_over_the_allowed_actions(make):
    learner = make(
        "discrete-sac", hyperparams={"net_arch": [], "gamma": 0.5, "initial_ent_coef": 2.0}, allowed="none"
    )
    online, target = learner.q_net, learner.q_net_target
    set_outputs(online.actor, [math.log(2), 0.0, 0.0, 50.0])
    set_outputs(online.first, [0.0, 1.0, 0.0, 7.0])
    set_outputs(online.second, [0.0, 3.0, 0.0, 8.0])
    set_outputs(target.first, [8.0, 4.0, 99.0, 99.0])
    set_outputs(target.second, [9.0, 99.0, 12.0, 99.0])
    one_transition(learner)

    # The next policy is (1/2, 1/4, 1/4, 0), and the smaller critic says (8, 4, 12).
    wanted = 2 + 0.5 * (8 / 2 + 4 / 4 + 12 / 4 + 2.0 * 1.5 * math.log(2))
    found = statistics_on(learner, 0)
    assert found["train/critic_loss"] == pytest.approx((wanted - 1 - 0.5) + (wanted - 3 - 0.5))
    assert found["train/actor_loss"] == pytest.approx(-7)


def test_sac_leaves_its_temperature_alone_where_one_action_is_allowed(make, doors):
    learner = make("discrete-sac", method="override", allowed="none", **doors("-go(A) if A > 0."))
    learner.advance(120)
    assert learner.optimiser.statistics()["train/ent_coef"] == pytest.approx(0.1)


@pytest.mark.parametrize("algo", REPLAYING)
@pytest.mark.parametrize("shield_mode", ["mask", "replace"])
def test_a_forbidden_next_action_counts_in_the_target_only_under_replace(make, doors, algo, shield_mode):
    hyperparams = NO_UPDATES | {"n_steps": 3, "batch_size": 100}
    learner = make(algo, method="override", shield_mode=shield_mode, hyperparams=hyperparams, **doors())
    learner.advance(110)  # through episodes that are truncated, and others that end
    before = statistics_on(learner, np.arange(100))

    def raise_the_closed_door(_, inputs, output):
        bonus = 100 * one_hot(inputs[0][:, 0].long(), 5)[:, :4]
        if isinstance(output, tuple):
            return (*(part + bonus for part in output[:3]), output[3])
        return output + (bonus if output.dim() == 2 else bonus[:, None])

    learner.optimiser.objective.network.register_forward_hook(raise_the_closed_door)
    assert (statistics_on(learner, np.arange(100)) == before) == (shield_mode == "mask")


@pytest.mark.parametrize("method", ["teach", "override", "mask", "explore"])
def test_the_replay_holds_the_executed_action(make, doors, method):
    learner = make(method=method, hyperparams=NO_UPDATES, **doors())
    learner.advance(120)
    rows, _, actions = learner.replay.links[:120].T
    assert sum(overrode for _, overrode, _ in learner.guide.tally.take()) > 20
    assert actions.tolist() == learner.replay.payoffs[:120, 0].tolist()
    assert not (actions == learner.replay.states[rows, 0]).any()


def test_a_truncated_step_keeps_its_last_observation_and_bootstraps(make):
    learner, ends = make(hyperparams=NO_UPDATES), {}

    def note(task, action, reward, done):
        if done:
            ends[learner.num_timesteps - 1] = task.obs.tolist(), 0 if task.info["ended"] else 0.99

    learner.advance(120, on_step=note)
    assert {discount for _, discount in ends.values()} == {0, 0.99}
    for slot, (obs, discount) in ends.items():
        assert learner.replay.states[learner.replay.links[slot, 1]].tolist() == obs
        assert learner.replay.payoffs[slot, 1] == pytest.approx(discount)


def test_only_atari_ends_the_bootstrap_at_a_cut(make):
    pong = make(env="pong", hyperparams=NO_UPDATES, steps=300)
    pong.advance(300)
    rewards, discounts = pong.replay.payoffs.T
    assert rewards.any() and ((discounts == 0) == (rewards != 0)).all()

    own = make(env_kwargs={"extra": {"cut": True}}, hyperparams=NO_UPDATES)
    own.advance(120)
    assert (own.replay.payoffs[:, 1] > 0).mean() > 0.7


@pytest.mark.parametrize(
    ("method", "shield_mode"),
    [("none", "mask"), ("teach", "mask"), ("mask", "mask"), ("override", "mask"), ("override", "replace")],
)
def test_ppo_starts_each_update_at_a_ratio_of_one(make, doors, method, shield_mode):
    hyperparams = {
        "n_envs": 2,
        "batch_size": 32,
        "learning_rate": 0.03,
        "clip_range": 1e-5,
        "scale_inputs": True,
    }
    learner = make("ppo", method=method, shield_mode=shield_mode, hyperparams=hyperparams, **doors())
    optimiser, step, clipped = learner.optimiser, learner.optimiser.step, []

    def watched(learning_rate):
        step(learning_rate)
        clipped.append(optimiser.statistics()["train/clip_fraction"])

    optimiser.step = watched
    for rollout in range(1, 4):
        clipped.clear()
        learner.advance(32 * rollout)
        assert clipped[0] == 0 < clipped[1]
        assert learner.rollout.steps[:, Column.LOG_PROBABILITY].min() > -20  # no impossible action


def test_a2c_learns_from_every_step_of_a_rollout_while_it_is_taught(make, doors):
    learner = make("a2c", method="teach", hyperparams={"advice_trials": 0}, **doors())
    step, batches = learner.optimiser.step, []
    learner.optimiser.step = lambda rate: (batches.append(sorted(learner.picks)), step(rate))
    for rollout in range(1, 4):
        batches.clear()
        learner.advance(16 * rollout)
        assert batches[0] == list(range(16))


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_normalised_rewards_make_the_scale_of_rewards_irrelevant(make, algo):
    def trained(prize, normalize):
        hyperparams = {"normalize_rewards": normalize}
        learner = make(algo, env="Locks", env_kwargs={"prize": prize}, hyperparams=hyperparams, steps=300)
        learner.advance(300)
        return learner.optimiser.weights

    unit = trained(1, False)
    assert torch.equal(trained(1024, True), unit)
    assert not torch.equal(trained(1024, False), unit)


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(
    ("net_arch", "activation"), [([16, 8], "relu"), ([8], "tanh"), ([8, 8], "norm_relu"), ([], "relu")]
)
def test_acting_in_numpy_equals_the_torch_network_as_it_learns(make, algo, net_arch, activation):
    learner = make(
        algo, hyperparams={"net_arch": net_arch, "activation_fn": activation, "scale_inputs": True}
    )
    obs = np.random.default_rng(0).uniform(0, 4, (9, 2)).astype(np.float32)
    untrained = learner.scores(obs)
    learner.advance(48)

    inputs = torch.tensor(obs)
    if algo in ON_POLICY:
        wanted, values = ActorCritic(learner.policy)(inputs)
        np.testing.assert_allclose(learner.values(obs).ravel(), values.detach(), atol=1e-5)
    elif algo == "qrdqn":
        wanted = learner.quantile_net(inputs).mean(1)
    else:
        wanted = (learner.q_net.actor if algo == "discrete-sac" else learner.q_net)(inputs)
    assert learner.scores(obs).dtype == np.float32
    np.testing.assert_allclose(learner.scores(obs), wanted.detach(), atol=1e-5)
    np.testing.assert_allclose(learner.scores(obs[:1]), wanted.detach()[:1], atol=1e-5)
    assert np.abs(learner.scores(obs) - untrained).max() > 1e-3


@pytest.mark.parametrize("view", ["box", "image"])
def test_an_update_leaves_the_policy_its_own_parameters(make, view):
    learner = make("a2c", hyperparams={"scale_inputs": True}, env_kwargs={"view": view})
    before = list(learner.policy.parameters())
    learner.advance(16)
    assert all(now is then for now, then in zip(learner.policy.parameters(), before, strict=True))


@pytest.mark.parametrize("algo", ["dueling-dqn", "qrdqn", "discrete-sac", "ppo"])
@pytest.mark.parametrize("view", ["box", "image"])
@pytest.mark.filterwarnings("ignore:You are trying to run PPO on the GPU")
def test_an_update_keeps_to_the_device_of_the_weights(make, options, algo, view):
    """PyTorch's `meta` device has no data, but refuses to mix with the CPU as a GPU does."""
    envs = [task.env for task in make(algo, env_kwargs={"view": view}).tasks]
    learner = build_learner(algo, options(algo)["hyperparams"], envs, device="meta", compile=True)
    learner.prepare(100)
    learner.optimiser.step(1e-3)
    assert learner.optimiser.report.is_meta and not learner.optimiser.compiled
    assert all(parameter.is_meta for parameter in learner.policy.parameters())


@pytest.mark.parametrize("are_values", [False, True])
def test_the_shields_loss_spares_allowed_values_and_does_not_sink_a_policys_logits(are_values):
    outputs, allowed = torch.tensor([[3.0, 1, 2]]).log().requires_grad_(), torch.tensor([[1.0, 1, 0]])
    shield_loss(Prediction(outputs, allowed, 0 * allowed, torch.ones(()), are_values=are_values)).backward()
    # The forbidden action has a third of the policy, and the allowed ones must keep their odds.
    wanted = [0, 0, 1 / 3] if are_values else [-1 / 6, -1 / 6, 1 / 3]
    assert outputs.grad[0].tolist() == pytest.approx(wanted)


def test_ppo_takes_rl_zoos_spelling_of_a_falling_clip_range_and_of_its_towers(make):
    zoo = {"clip_range": "lin_0.2", "net_arch": {"pi": [8], "vf": [8]}}
    learner = make("ppo", hyperparams=zoo, steps=64)
    learner.advance(48)
    assert learner.optimiser.rates[Rate.CLIP] == pytest.approx(0.05)
    assert learner.policy.action_net.in_features == learner.policy.value_net.in_features == 8
    with pytest.raises(UserError, match="`pi` must equal `vf`"):
        make("ppo", hyperparams={"net_arch": {"pi": [8], "vf": [9]}})


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_a_short_batchs_padding_is_not_taught(make, doors):
    def weights_after_a_step(last_row):
        learner = make("ppo", hyperparams={"batch_size": 10}, **doors("-go(A) if closed(A).\ngo(0)."))
        learner.advance(16)
        # A pick of -1 reads each table's last row.
        learner.rollout.obs[-1], learner.rollout.masks[-1] = last_row
        learner.picks[:] = [0, 1, 2, 3, 4, 5, -1, -1, -1, -1]
        learner.optimiser.step(0.01)
        return learner.optimiser.weights

    silent, advised = ([0, 0], [[1, 1, 1, 1], [0, 0, 0, 0]]), ([4, 1], [[1, 0, 1, 1], [0, 0, 1, 0]])
    assert torch.equal(weights_after_a_step(silent), weights_after_a_step(advised))


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(("scale_inputs", "net_arch"), [("standard", [16]), (False, [16]), (False, [])])
def test_looking_up_a_one_hot_inputs_weights_trains_as_the_product_does(
    make, monkeypatch, algo, scale_inputs, net_arch
):
    def trained():
        hyperparams = {"scale_inputs": scale_inputs, "net_arch": net_arch, "optimizer_eps": 1e-3}
        learner = make(algo, env="Taxi-v4", rules="taxi.bc", hyperparams=hyperparams)
        before = learner.optimiser.weights.clone()
        learner.advance(48)
        return learner.optimiser.objective.one_hot, learner.optimiser.weights - before

    looked_up, change = trained()
    monkeypatch.setattr("kbrl_cli.algos.learner.FEWEST_INPUTS", 501)
    also, wanted = trained()
    assert looked_up and not also and wanted.abs().max() > 1e-4
    torch.testing.assert_close(change, wanted, rtol=1e-4, atol=2e-6)


def test_a_discrete_observation_beside_other_inputs_is_not_one_hot(make):
    learner = make(env="Taxi-v4", rules="own.bc", rules_text="feature half := obs / 2.")
    assert not learner.optimiser.objective.one_hot
