"""rejax's training steps a second on its own CartPole-v1. This runs in rejax's environment, without kbrl.

    python benchmarks/rejax_side.py ALGO SB3_SETTINGS_AS_JSON SECONDS

It prints the rate, and the seconds of compiling that the rate leaves out, as JSON.
"""

import json
import sys
import time
from typing import Any

import jax
import rejax

STEPS = 4096  # in one compiled call: two of PPO's rollouts
COMMON = {
    "env": "CartPole-v1",
    "num_envs": 1,
    "total_timesteps": STEPS,
    "eval_freq": STEPS,
    "skip_initial_evaluation": True,
}


def dqn(settings: dict[str, Any]) -> Any:
    algo = rejax.DQN.create(
        **COMMON,
        **{name: settings[name] for name in ("learning_rate", "batch_size", "buffer_size", "max_grad_norm")},
        agent_kwargs={"activation": settings["activation_fn"]},
        ddqn=False,
        num_epochs=1,
        fill_buffer=settings["learning_starts"],
        eps_start=settings["exploration_initial_eps"],
        eps_end=settings["exploration_final_eps"],
        target_update_freq=settings["target_update_interval"],
        polyak=0.0,
    )
    # `create` takes no layer sizes for DQN.
    return algo.replace(agent=algo.agent.clone(hidden_layer_sizes=tuple(settings["net_arch"])))


def ppo(settings: dict[str, Any]) -> Any:
    return rejax.PPO.create(
        **COMMON,
        **{name: settings[name] for name in ("learning_rate", "ent_coef", "max_grad_norm")},
        agent_kwargs={"activation": settings["activation_fn"], "hidden_layer_sizes": settings["net_arch"]},
        num_steps=settings["n_steps"],
        num_minibatches=settings["n_steps"] // settings["batch_size"],
        num_epochs=settings["n_epochs"],
    )


def main(name: str, settings: str, least_seconds: str) -> None:
    algo = {"dqn": dqn, "ppo": ppo}[name](json.loads(settings)).replace(eval_callback=lambda *_: ())
    state = algo.init_state(jax.random.PRNGKey(0))

    start = time.perf_counter()
    # Compiled ahead of time, so that no timed call can compile again.
    train = jax.jit(lambda state: algo.train(train_state=state)[0]).lower(state).compile()
    compiling = time.perf_counter() - start
    state = jax.block_until_ready(train(state))

    first, start = int(state.global_step), time.perf_counter()
    while (seconds := time.perf_counter() - start) < float(least_seconds):
        state = jax.block_until_ready(train(state))
    print(json.dumps({"rate": (int(state.global_step) - first) / seconds, "compile_seconds": compiling}))


if __name__ == "__main__":
    main(*sys.argv[1:])
