"""RL Zoo's files as presets: those of the installed rl-zoo3, and small ones written here."""

import runpy
import shlex
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from kbrl_cli import load_agent, train
from kbrl_cli.algos.build import build_learner
from kbrl_cli.algos.optimiser import Optimiser
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.frame_stack import FrameStack
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.runs import zoo_presets
from kbrl_cli.runs.checkpoint import END_STATE, read_state
from kbrl_cli.runs.naming import identity
from kbrl_cli.runs.settings import resolve

# Its stock side reads the files without kbrl.
STOCK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/zoo.py"))
zoo_file, zoo_entries = STOCK["zoo_file"], cache(STOCK["zoo_entries"])
DISCRETE = ("atari", "CartPole-v1", "MountainCar-v0", "Acrobot-v1", "LunarLander-v3", "MiniGrid-")
ENTRIES = [(algo, name) for algo in STOCK["STOCK"] for name in zoo_entries(algo) if name.startswith(DISCRETE)]
DROPPED = "MiniGrid-PutNear-6x6-N2-v0"
RUNNABLE = [(algo, name) for algo, name in ENTRIES if name != DROPPED]
PONG = "PongNoFrameskip-v4"
QUICK = {"eval_episodes": 1, "eval_max_steps": 10, "eval_freq": 10**9, "compile": False}
STACK = "kbrl_cli.envs.frame_stack.FrameStack(n_stack={})".format
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def env_of(name):
    return PONG if name == "atari" else name


def written(text):
    Path("my.yml").write_text(text)
    return "my.yml"


def from_text(text, env="cartpole", **options):
    return resolve(env=env, preset=written(text), **options)


def end_state(folder):
    return read_state(Path(folder, END_STATE))["run"]["learner"]


def test_one_of_the_32_entries_names_an_id_that_minigrid_has_dropped():
    assert (len(ENTRIES), len(RUNNABLE)) == (32, 31)
    with pytest.raises(UserError, match="did you mean `MiniGrid-PutNear-6x6-N2-v1`"):
        resolve(env=DROPPED, algo="ppo", preset="zoo")
    with pytest.raises(gym.error.DeprecatedEnv):
        gym.make(DROPPED)


@pytest.fixture
def two_gradient_steps(monkeypatch):
    """An entry's first update may have a thousand, and the others would only take time."""
    step = Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda self, rate: step(self, rate) if self.steps < 2 else None)


@pytest.mark.parametrize(("algo", "name"), RUNNABLE)
def test_an_entry_trains(algo, name, two_gradient_steps):
    options = {"algo": algo, "preset": zoo_file(algo), **QUICK}
    settings = resolve(env=env_of(name), **options)
    own = settings.hyperparams
    if "learning_starts" not in own:
        steps = own["n_steps"] * own["n_envs"]
    else:
        warm_up = own["learning_starts"]
        if name == "atari":  # which would otherwise play for minutes before its first update
            options["hyperparams"] = {"learning_starts": (warm_up := 40)}
        steps = (warm_up // own["train_freq"] + 1) * own["train_freq"]
    summary = train(env_of(name), steps=steps, out="run", **options)
    assert summary["steps"] == steps and np.isfinite(summary["final_return"])
    assert end_state("run")["optimiser"]["steps"] >= 1


def described(model):
    """The settings of a model that has SB3's attributes, with its schedules at three points of a run."""
    names = """gamma n_steps batch_size buffer_size learning_starts tau train_freq gradient_steps n_epochs
        target_update_interval max_grad_norm exploration_initial_eps exploration_final_eps gae_lambda
        exploration_fraction ent_coef vf_coef normalize_advantage target_kl clip_range_vf n_quantiles"""
    values = {name: getattr(model, name) for name in names.split() if hasattr(model, name)}
    for name in {"lr_schedule", "clip_range"} & vars(model).keys():
        values[name] = [round(getattr(model, name)(remaining), 12) for remaining in (1, 0.5, 0)]
    optimizer = model.policy.optimizer
    kinds = nn.Linear | nn.Conv2d | nn.ReLU | nn.Tanh
    return values | {
        "layers": [repr(layer) for layer in model.policy.modules() if isinstance(layer, kinds)],
        "optimizer": (type(optimizer), {key: optimizer.defaults.get(key) for key in ("eps", "alpha")}),
    }


class NoReplay:
    """SB3's would take 26 GB for QR-DQN's Atari entry."""

    def __init__(self, *args, **kwargs): ...


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")  # for one environment
@pytest.mark.parametrize(("algo", "name"), RUNNABLE)
def test_an_entry_gives_what_it_gives_stock_sb3(algo, name):
    entry = zoo_entries(algo)[name]
    settings = resolve(env=env_of(name), algo=algo, preset=zoo_file(algo))
    own = settings.hyperparams
    small, none = ({"buffer_size": 1}, {"replay_buffer_class": NoReplay}) if "tau" in own else ({}, {})
    stock = STOCK["stock_model"](algo, entry, STOCK["stock_env"](entry, env_of(name), 1, 0), **none)
    ours = described(build_learner(algo, own | small, [make_env(settings)]))
    theirs = described(stock)
    assert len(theirs) > 9
    assert {key: ours[key] for key in theirs} | {key: own[key] for key in small} == theirs
    assert (settings.steps, own["n_envs"]) == (entry["n_timesteps"], entry.get("n_envs", 1))

    scaling = {"scale_inputs": "standard", "normalize_rewards": "return"} if entry.get("normalize") else {}
    expected = resolve(env="cartpole", algo=algo, preset="sb3").hyperparams | scaling
    expected["clip_rewards"] = name == "atari"
    only_ours = own.keys() - theirs.keys() - entry.keys() - {"net_arch", "optimizer_class", "optimizer_eps"}
    assert {key: own[key] for key in only_ours} == {key: expected[key] for key in only_ours}


@pytest.mark.parametrize(
    ("env", "steps"),
    [
        ("CartPole-v1", 1),
        ("cartpole", 1),
        ("cartpole-V1", 1),
        ("gridworld", 2),
        ("PongNoFrameskip-v4", 3),
        ("pong", 3),
        ("ALE/Pong-v5", 4),
        ("ale_py:ALE/Freeway-v5", 4),
        ("cartpole-v2", 5),
    ],
)
def test_an_entry_is_found_by_id_then_atari_then_default(env, steps):
    names = ("CartPole-v1", "kbrl/GridWorld-v0", PONG, "atari", "default")
    text = "".join(f"{name}:\n  n_timesteps: {number}\n" for number, name in enumerate(names, 1))
    assert zoo_presets.zoo_preset(written(text), env, "dqn", {})["steps"] == steps


def test_the_installed_files_are_found_by_name_unless_there_is_such_a_file():
    stock = identity(resolve(env="cartpole", algo="double-dqn", preset=zoo_file("dqn")))
    assert stock["hyperparams"]["n_steps"] == 1
    for choice in ("zoo", "dqn.yml"):
        assert identity(resolve(env="cartpole", algo="double-dqn", preset=choice)) == stock
    Path("dqn.yml").write_text("default: {n_timesteps: 7}")
    assert resolve(env="cartpole", preset="dqn.yml").steps == 7
    with pytest.raises(UserError, match="RL Zoo has no file for discrete-sac"):
        resolve(env="cartpole", algo="discrete-sac", preset="zoo")


def test_without_the_zoo_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(zoo_presets, "installed_files", lambda: None)
    with pytest.raises(UserError, match=r"there is no dqn\.yml here, and RL Zoo is not installed"):
        resolve(env="cartpole", preset="dqn.yml")


def test_anchors_numbers_and_keyword_arguments():
    text = """
        default: &shared
          n_timesteps: 1e5
          buffer_size: !!float 2e4
          learning_rate: 1e-3
          train_freq: [8, step]
          policy_kwargs: "dict(net_arch=[32],
                               activation_fn=nn.Tanh)"
        CartPole-v1:
          <<: *shared
          learning_starts: 5_000
          normalize: "{'norm_obs': False}"
          env_kwargs: {sutton_barto_reward: true}
          env_wrapper:
            - gymnasium.wrappers.TimeAwareObservation
            - gymnasium.wrappers.ClipReward: {max_reward: 5e-1}
          vec_env_wrapper:
            - stable_baselines3.common.vec_env.VecFrameStack: {n_stack: 2}
    """
    settings = from_text(text)
    assert (settings.steps, settings.env_kwargs) == (100_000, {"sutton_barto_reward": True})
    assert settings.env_wrapper[1:] == ["gymnasium.wrappers.ClipReward(max_reward=0.5)", STACK(2)]
    assert make_env(settings).observation_space.shape == (10,)
    assert settings.hyperparams == resolve(env="cartpole", preset="sb3").hyperparams | {
        **{"buffer_size": 20_000, "learning_rate": 0.001, "train_freq": 8, "learning_starts": 5000},
        **{"net_arch": [32], "activation_fn": "tanh", "normalize_rewards": "return"},
    }
    assert resolve(**settings.model_dump()) == settings


def test_flags_take_the_place_of_the_files_values():
    options = {"env": "MiniGrid-Unlock-v0", "algo": "ppo", "preset": "ppo.yml"}
    given = {"normalize": False, "n_timesteps": 5e3, "gamma": 0.5, "policy_kwargs": "dict(net_arch=[8])"}
    settings = resolve(**options, hyperparams=given, env_wrapper=["minigrid.wrappers:ImgObsWrapper"])
    own = settings.hyperparams
    assert (own["scale_inputs"], own["gamma"], own["net_arch"], own["n_envs"]) == (False, 0.5, [8], 8)
    assert (settings.steps, settings.env_wrapper) == (5000, ["minigrid.wrappers:ImgObsWrapper"])
    assert resolve(**options, hyperparams=given, steps=9).steps == 9
    assert resolve(**options, env_wrapper=["none"]).env_wrapper == []
    towers = "default: {policy_kwargs: 'dict(net_arch=dict(pi=[8], vf=[16]))'}"
    assert from_text(towers, algo="ppo", hyperparams={"net_arch": [4]}).hyperparams["net_arch"] == [4]


def test_the_keys_work_in_hyperparams_on_kbrls_own_preset():
    given = {"policy": "MlpPolicy", "frame_stack": 3, "normalize": True, "optimize_memory_usage": True}
    settings, plain = resolve(env="cartpole", hyperparams=given), resolve(env="cartpole")
    assert settings.env_wrapper == [STACK(3)]
    assert settings.hyperparams == plain.hyperparams | {
        "scale_inputs": "standard",
        "normalize_rewards": "return",
    }


def test_atari_wrapper_is_the_pixel_set_up_unless_obs_is_given():
    pixels, objects = (resolve(env=PONG, preset="zoo", obs=obs) for obs in (None, "objects"))
    assert (pixels.obs, pixels.env_wrapper, pixels.hyperparams["net_arch"]) == ("pixels", [], [])
    assert (objects.obs, objects.env_wrapper, objects.hyperparams["net_arch"]) == ("objects", [], [64, 64])
    text = (
        f"atari:\n  frame_stack: 4\n  env_wrapper:\n  - {ATARI_WRAPPER}: {{noop_max: 5, clip_reward: false}}"
    )
    own = from_text(text, "pong")
    assert (own.env_kwargs["noop_max"], own.hyperparams["clip_rewards"]) == (5, False)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (40, 40, 3), (3, 40, 40)])
def test_frames_are_stacked_as_sb3_stacks_them(shape):
    class Noise(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step(0)[0], {}

        def step(self, action):
            return self.np_random.integers(255, size=shape, dtype=np.uint8), 0.0, False, False, {}

    ours, theirs = FrameStack(Noise(), 3), VecFrameStack(make_vec_env(Noise, seed=0), 3)
    assert ours.observation_space == theirs.observation_space
    assert Encoder(ours.observation_space).is_image == (len(shape) == 3)
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset()[0])
    for _ in range(4):
        np.testing.assert_array_equal(ours.step(0)[0], theirs.step(np.zeros(1, int))[0][0])


MARKING = """
import pathlib
pathlib.Path("imported").touch()

def FlatObsWrapper(env, size=0):
    return env
"""


@pytest.mark.parametrize(
    "wrapper",
    ["marking.FlatObsWrapper", "marking.py:FlatObsWrapper", "stable_baselines3.common.monitor.Monitor"],
)
def test_a_file_cannot_name_other_code(kbrl, wrapper):
    Path("marking.py").write_text(MARKING)
    written(f"default:\n  env_wrapper:\n    '{wrapper}': {{filename: imported}}")
    refused = kbrl("train --env cartpole --preset my.yml")
    assert refused.exit_code == 2 and f"add: --env-wrapper '{wrapper}(filename=" in refused.stderr
    assert not list(Path().glob("imported*"))


def test_code_that_the_user_names_keeps_the_files_arguments():
    Path("marking.py").write_text(MARKING)
    text = "default:\n  env_wrapper:\n    marking.py:FlatObsWrapper: {size: 3}"
    settings = from_text(text, env_wrapper=["marking.py:FlatObsWrapper"])
    assert settings.env_wrapper == settings.targets == ["marking.py:FlatObsWrapper(size=3)"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it should have an entry for each environment id"),
        ("gamma: 0.9", "it should have an entry for each environment id"),
        ("default:\n  a: [1\n", "line 3: expected ',' or ']'"),
        ("default: !!python/object/apply:os.mkdir [imported]", "line 1: could not determine a constructor"),
        ("default: {gamma: !!float x}", "cannot read my.yml"),
        ("CartPole-v0: {}", "no entry for cartpole, and none named `default`"),
        ("a: {}\ndefault:", "`default` should be a dictionary"),
        ("default: {gama: 1}", "my.yml, entry default: unknown dqn setting `gama`: did you mean `gamma`?"),
        ("default: {callback: my.Callback}", "does not support `callback`"),
        ("default: {use_sde: true}", "supports `use_sde` only as False"),
        ("default: {n_timesteps: 0.5}", "`n_timesteps` should be a whole number"),
        ("default: {train_freq: [1, episode]}", "in steps, not in episodes"),
        ("default: {normalize: {clip_obs: 5}}", "supports `clip_obs` only as 10.0"),
        ("default: {normalize: {norm_ob: true}}", "takes `norm_obs` and `norm_reward`"),
        ("default: {policy: MlpLstmPolicy}", "unknown policy `MlpLstmPolicy`"),
        ("default: {policy: CnnPolicy}", "the observation is not an image"),
        ("default: {frame_stack: 0}", "`frame_stack` should be a whole number"),
        ("default: {env_wrapper: {a.B: 1, c: 2}}", "keyword arguments indented beneath it"),
        ("default: {vec_env_wrapper: a.VecMonitor}", "may only be VecFrameStack"),
        (f"default: {{env_wrapper: {ATARI_WRAPPER}}}", "AtariWrapper is for Atari games"),
        ("""default: {policy_kwargs: "dict(a=open('imported', 'w'))"}""", "is not a literal"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(kbrl, text, cause):
    refused = kbrl(f"train --env cartpole --preset {written(text)}")
    assert refused.exit_code == 2 and cause in refused.stderr
    assert not Path("imported").exists() and not Path("kbrl-runs").exists()


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("", "`frame_stack` must be 4, not 1"), (": {frame_skip: 2}", "`frame_skip` is always 4")],
)
def test_an_atari_set_up_that_kbrl_lacks_is_refused(rest, cause):
    with pytest.raises(UserError, match=cause):
        from_text(f"atari:\n  env_wrapper:\n  - {ATARI_WRAPPER}{rest}", "pong")


SMALL_GRID = """
default:
  env_wrapper: minigrid.wrappers.ImgObsWrapper
  frame_stack: 2
  normalize: true
  n_timesteps: 128
  n_steps: 32
  n_epochs: 1
  batch_size: 32
  policy_kwargs: dict(net_arch=[8])
"""
GRID = "MiniGrid-Empty-5x5-v0"


def test_such_a_run_resumes_is_evaluated_and_loads(result):
    def interrupt(progress):
        if progress.step >= 64:
            raise KeyboardInterrupt

    options = QUICK | {"algo": "ppo", "preset": written(SMALL_GRID), "eval_freq": 32}
    train(GRID, out="whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(GRID, out="broken", on_progress=interrupt, **options)
    assert not Path("broken/summary.json").exists()
    train(GRID, out="broken", **options)
    env = make_env(resolve(env=GRID, **options))
    Path("my.yml").unlink()

    assert result("eval broken --episodes 2") == result("eval whole --episodes 2")
    agents, (obs, _) = [load_agent(folder) for folder in ("whole", "broken")], env.reset(seed=0)
    for _ in range(10):
        assert agents[0].act(obs) == agents[1].act(obs)
        obs = env.step(env.action_space.sample())[0]
    np.testing.assert_equal(*(end_state(folder)["optimiser"] for folder in ("whole", "broken")))


def test_a_sweep_reads_each_learners_entry(result):
    vary = shlex.quote("env_wrapper:none,minigrid.wrappers:ImgObsWrapper")
    runs = result("sweep --env cartpole --algo dqn,ppo --preset zoo --seeds 0 --dry-run")["runs"]
    assert [(run["algo"], run["steps"]) for run in runs] == [("dqn", 50_000), ("ppo", 100_000)]
    assert len(result(f"sweep --env {GRID} --algo ppo --preset zoo --vary {vary} --dry-run")["runs"]) == 10


def test_a_toml_preset_can_carry_the_environment_on():
    first = from_text(SMALL_GRID + "  env_kwargs: {agent_start_pos: null}", GRID, algo="ppo")
    table = "".join(f"{key} = {value!r}\n" for key, value in first.preset_environment.items())
    Path("my.toml").write_text(f"[environment]\n{table}")
    second = resolve(env=GRID, algo="ppo", preset="my.toml")
    assert (second.env_wrapper, second.env_kwargs) == (first.env_wrapper, {"agent_start_pos": None})
    assert resolve(env=PONG, preset="zoo").preset_environment == {"obs": "pixels"}
    assert resolve(env="pong", obs="pixels").preset_environment == {}
