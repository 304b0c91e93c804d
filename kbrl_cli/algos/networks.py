"""The few networks that SB3 lacks, and views of its policies that give plain tensors."""

from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn


class ScaledInputs(BaseFeaturesExtractor):
    """Flattens, then shifts and scales each input. As the network holds the numbers, a saved model
    takes raw observations. They are parameters, to lie among the flat weights, but are not learnt."""

    def __init__(self, observation_space: gym.Space) -> None:
        super().__init__(observation_space, get_flattened_obs_dim(observation_space))
        self.centre = nn.Parameter(torch.zeros(self.features_dim))
        self.factor = nn.Parameter(torch.ones(self.features_dim))

    def forward(self, observations: Tensor) -> Tensor:
        return (observations.flatten(1) - self.centre.detach()) * self.factor.detach()


class NormReLU(nn.Module):
    """Divides a layer's outputs by their root mean square, with no weights of its own, before the ReLU."""

    EPSILON = 1e-6

    def forward(self, values: Tensor) -> Tensor:
        return (values * (values.square().mean(-1, keepdim=True) + self.EPSILON).rsqrt()).relu()


class DuelingHead(nn.Module):
    """Q = V + A − mean A (Wang et al. 2016), from one layer whose last output is V."""

    def __init__(self, inputs: int, actions: int) -> None:
        super().__init__()
        self.streams = nn.Linear(inputs, actions + 1)

    def forward(self, features: Tensor) -> Tensor:
        streams = self.streams(features)
        advantages, value = streams[:, :-1], streams[:, -1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class DuelingPolicy(DQNPolicy):
    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        last = network.q_net[-1]
        assert isinstance(last, nn.Linear)
        network.q_net[-1] = DuelingHead(last.in_features, last.out_features).to(self.device)
        return network


class SoftNetwork(nn.Module):
    """Discrete SAC's actor, two critics and temperature."""

    def __init__(self, actor: QNetwork, first: QNetwork, second: QNetwork) -> None:
        super().__init__()
        self.actor, self.first, self.second = actor, first, second
        self.log_alpha = nn.Parameter(torch.zeros(1))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.actor(obs), self.first(obs), self.second(obs), self.log_alpha

    def set_training_mode(self, mode: bool) -> None:
        self.train(mode)


class SoftPolicy(DQNPolicy):
    """Holds a `SoftNetwork` and its target where SB3's DQN policy holds Q-networks."""

    def make_q_net(self) -> Any:
        make = super().make_q_net
        return SoftNetwork(make(), make(), make())

    def _predict(self, obs: Any, deterministic: bool = True) -> Tensor:
        logits = self.q_net.get_submodule("actor")(obs)
        return logits.argmax(1) if deterministic else torch.distributions.Categorical(logits=logits).sample()


class ActorCritic(nn.Module):
    """An SB3 actor-critic policy as a function from observations to (logits, values)."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        policy, features = self.policy, self.policy.extract_features(obs)
        if isinstance(features, Tensor):
            actor, critic = policy.mlp_extractor(features)
        else:
            actor = policy.mlp_extractor.forward_actor(features[0])
            critic = policy.mlp_extractor.forward_critic(features[1])
        return policy.action_net(actor), policy.value_net(critic).flatten()

    def towers(self) -> tuple[list[nn.Module], list[nn.Module]]:
        """The layers of the actor and of the critic, in order."""
        policy, middle = self.policy, self.policy.mlp_extractor
        return (
            [policy.pi_features_extractor, getattr(middle, "policy_net", middle), policy.action_net],
            [policy.vf_features_extractor, getattr(middle, "value_net", middle), policy.value_net],
        )
