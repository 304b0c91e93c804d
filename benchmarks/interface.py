"""The cases of `make bench` that evaluate an agent, or use kbrl from Python."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import stable_baselines3 as sb3
from rows import Case, Options, Row, Target, floor, rate
from sides import Setup, our_run, pace_of, stock_model, stock_rate
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from training import DQN, PPO, describe

from kbrl_cli import KnowledgeMaskCallback, KnowledgeOverride, load_agent
from kbrl_cli.runs.evaluation import Scores, evaluate, side_by_side
from kbrl_cli.runs.saved import evaluate_run, open_run
from kbrl_cli.runs.tasks import open_tasks

EPISODES = 10  # in one evaluation of the presets


@contextmanager
def trained() -> Iterator[Path]:
    """A run whose weights both sides use. It is taught the rules, so that its episodes are not all resets."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        our_run(replace(DQN, rules="cartpole.bc", method="teach"), 2000, run, eval_max_steps=None)
        yield run


def timed_rate(steps_in: Callable[[int], float], unit: int, seconds: float) -> float:
    def work(size: int) -> tuple[float, float]:
        start = time.perf_counter()
        return steps_in(size), time.perf_counter() - start

    return rate(work, unit, seconds)


def evaluation(options: Options) -> list[Row]:
    def steps(scores: Scores) -> float:
        return scores.mean_return * scores.episodes  # CartPole pays 1 a step

    def stock(n_envs: int) -> float:
        model, envs = sb3.DQN.load(run / "model.zip", device="cpu"), make_vec_env("CartPole-v1", n_envs, 0)
        play = partial(evaluate_policy, model, envs, return_episode_rewards=True)
        return timed_rate(lambda episodes: sum(play(episodes)[1]), n_envs, options.seconds)

    with trained() as run:
        saved = timed_rate(lambda episodes: steps(evaluate_run(run, episodes=episodes)), 1, options.seconds)
        with (
            open_run(run) as (settings, _, player),
            open_tasks(settings, side_by_side(settings, EPISODES)) as tasks,
        ):
            during = timed_rate(lambda n: steps(evaluate(player, tasks, range(n))), EPISODES, options.seconds)
        one, many = stock(1), stock(EPISODES)
    in_training = "cartpole, evaluation as in training"
    return [
        Row("cartpole, evaluation as in `kbrl eval`", saved, "SB3's evaluate_policy", one, floor(5)),
        Row(in_training, during, "SB3's evaluate_policy", one, floor(5)),
        Row(in_training, during, f"the same on {EPISODES} environments at once", many),
    ]


def acting(options: Options) -> list[Row]:
    with trained() as run, DQN.make_env() as env:
        agent, model = load_agent(run), sb3.DQN.load(run / "model.zip", device="cpu")
        obs, info = env.reset(seed=0)
    ours, theirs = (
        timed_rate(lambda calls, act=act: len([act() for _ in range(calls)]), 1000, options.seconds)
        for act in (partial(agent.act, obs, info), partial(model.predict, obs, deterministic=True))
    )
    return [Row("cartpole, `load_agent(...).act`", ours, "SB3's predict", theirs, unit="calls/s")]


def whole_call(options: Options) -> list[Row]:
    def steps_in(steps: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            evaluating = {"eval_freq": 2000, "eval_episodes": EPISODES, "eval_max_steps": None}
            return our_run(DQN, steps, Path(folder, "run"), **evaluating)["steps"]

    what = f"{describe(DQN)}, all of `train(...)`, with {EPISODES} episodes every 2,000 steps"
    ours = timed_rate(steps_in, 2000, options.seconds)
    return [Row(what, ours, "SB3, training alone", stock_rate(DQN, options.seconds))]


def on_stock(setup: Setup, method: str | None, target: Target | None, options: Options) -> list[Row]:
    """What rules cost a stock learner. Without the callback, only a shield is sound."""
    rules, callback = f"{setup.env}.bc", KnowledgeMaskCallback(method) if method else None
    with KnowledgeOverride(setup.make_env(), rules, decay=1.0) as env:
        ours = pace_of(stock_model(setup, env), setup.unit, options.seconds, callback)
    what = f"stock {describe(setup)}, {rules} in the wrapper" + f" and callback ({method})" * bool(method)
    return [Row(what, ours, "SB3, no rules", stock_rate(setup, options.seconds), target)]


GROUPS: dict[str, dict[str, Case]] = {
    "python": {
        "evaluation": evaluation,
        "train-call": whole_call,
        "act": acting,
        "wrapper-dqn": partial(on_stock, replace(DQN, env="gridworld"), None, None),
        "callback-dqn": partial(on_stock, DQN, "mask", None),
        "callback-ppo": partial(on_stock, PPO, "mask", floor(0.9)),
    },
}
