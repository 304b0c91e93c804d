"""From a learner's name and settings to the SB3 algorithm."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from kbrl_cli.algos.convolution import SmallCNN
from kbrl_cli.algos.hyperparams import FALLING
from kbrl_cli.algos.interface import TaskEnv
from kbrl_cli.algos.learner import Learner
from kbrl_cli.algos.networks import ScaledInputs
from kbrl_cli.algos.off_policy import DQN, QRDQN, DiscreteSAC, DoubleDQN, DuelingDQN
from kbrl_cli.algos.on_policy import A2C, PPO
from kbrl_cli.injection.task import Task

LEARNERS: dict[str, type[Learner]] = {
    "dqn": DQN,
    "double-dqn": DoubleDQN,
    "dueling-dqn": DuelingDQN,
    "qrdqn": QRDQN,
    "a2c": A2C,
    "ppo": PPO,
    "discrete-sac": DiscreteSAC,
}


def build_learner(
    algo: str, hyperparams: dict[str, Any], tasks: Sequence[Task], device: str, **rest: Any
) -> Learner:
    """`hyperparams` are as `hyperparams.combine` gives them; `rest` goes to the constructor."""
    options = dict(hyperparams)
    del options["n_envs"]
    policy = {
        "net_arch": options.pop("net_arch"),
        "activation_fn": {"relu": nn.ReLU, "tanh": nn.Tanh}[options.pop("activation_fn")],
    }
    if "n_quantiles" in options:
        policy["n_quantiles"] = options.pop("n_quantiles")
    images = tasks[0].encoder.is_image
    if options.pop("scale_inputs") and not images:
        policy["features_extractor_class"] = ScaledInputs
    cnn = options.pop("cnn")
    if images:
        policy["features_extractor_class"] = {"nature": NatureCNN, "small": SmallCNN}[cnn]
    for setting, value in options.items():
        if isinstance(value, str) and value.startswith(FALLING):
            options[setting] = LinearSchedule(float(value.removeprefix(FALLING)), 0, 1)
    if device == "auto" and not images:  # a GPU only pays for convolutions
        device = "cpu"
    envs = DummyVecEnv([lambda task=task: TaskEnv(task) for task in tasks])  # type: ignore[misc]
    name = "CnnPolicy" if images else "MlpPolicy"
    return LEARNERS[algo](name, envs, policy_kwargs=policy, device=device, **options, **rest)
