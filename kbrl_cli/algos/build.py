"""From a learner's name and settings to the SB3 algorithm."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from torch import nn, optim

from kbrl_cli.algos.convolution import SmallCNN
from kbrl_cli.algos.hyperparams import FALLING
from kbrl_cli.algos.interface import Algorithm
from kbrl_cli.algos.networks import NormReLU
from kbrl_cli.algos.off_policy import DQN, QRDQN, DiscreteSAC, DoubleDQN, DuelingDQN
from kbrl_cli.algos.on_policy import A2C, PPO
from kbrl_cli.algos.optimiser import without_dynamo
from kbrl_cli.algos.vec_env import LearnerEnv

LEARNERS: dict[str, type[Algorithm]] = {
    "dqn": DQN,
    "double-dqn": DoubleDQN,
    "dueling-dqn": DuelingDQN,
    "qrdqn": QRDQN,
    "a2c": A2C,
    "ppo": PPO,
    "discrete-sac": DiscreteSAC,
}

_OPTIMISERS = {kind.__name__: kind for kind in (optim.Adam, optim.RMSprop, RMSpropTFLike)}


def build_learner(algo: str, hyperparams: dict[str, Any], envs: Sequence[gym.Env], **rest: Any) -> Algorithm:
    """`hyperparams` are as `hyperparams.combine` gives them; `rest` goes to the constructor."""
    options = dict(hyperparams)
    del options["n_envs"]
    policy = {
        "net_arch": options.pop("net_arch"),
        "activation_fn": {"relu": nn.ReLU, "norm_relu": NormReLU, "tanh": nn.Tanh}[
            options.pop("activation_fn")
        ],
    }
    if "n_quantiles" in options:
        policy["n_quantiles"] = options.pop("n_quantiles")
    optimizer, epsilon = options.pop("optimizer_class"), options.pop("optimizer_eps")
    if optimizer or epsilon:
        # Naming a class keeps SB3 from choosing it, and from giving it an ε of its own.
        usual = "RMSprop" if options.get("use_rms_prop") else "Adam"
        policy["optimizer_class"] = _OPTIMISERS[optimizer or usual]
    if epsilon:
        policy["optimizer_kwargs"] = {"eps": epsilon}
    env = LearnerEnv(envs)
    images, cnn = len(env.observation_space.shape or ()) == 3, options.pop("cnn")
    if images:
        policy["features_extractor_class"] = {"nature": NatureCNN, "small": SmallCNN}[cnn]
    for setting, value in options.items():
        if isinstance(value, str) and value.startswith(FALLING):
            options[setting] = LinearSchedule(float(value.removeprefix(FALLING)), 0, 1)
    name = "CnnPolicy" if images else "MlpPolicy"
    with without_dynamo():
        return LEARNERS[algo](name, env, policy_kwargs=policy, **options, **rest)
