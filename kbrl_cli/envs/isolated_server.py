"""The process behind an `IsolatedEnv`. Its arguments are its connection's descriptor and its owner's id.

It receives `(method, arguments)` and answers `(result, exception)`, until the connection closes.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.base_layer import base_layer
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.fixed_draws import seed_global_generators
from kbrl_cli.envs.imports import blame, place_of
from kbrl_cli.envs.legal_moves import mask_reader
from kbrl_cli.envs.make import make_env, reward_threshold
from kbrl_cli.envs.raw_observation import raw_observation_source

GRACE_SECONDS = 2
_POLL_SECONDS = 0.2


class _Server:
    env: gym.Env | None = None

    def make(
        self, fields: dict[str, Any], render_mode: str | None, path: list[str], definitions: bytes
    ) -> dict[str, Any]:
        sys.path[:] = path
        with blame(f"cannot receive {fields['env']} in another process"):
            specs, objects = pickle.loads(definitions)()
        gym.registry.update(specs)
        script = sys.modules["__main__"] = ModuleType("__main__")
        vars(script).update(objects)
        self.env = env = make_env(EnvConfig(**fields), render_mode)
        base = base_layer(env)
        assert base is not None
        self._base, self._read_mask, self._raw = base, mask_reader(env), raw_observation_source(env)
        self._obs: Any = None
        spaces = {name: getattr(env.unwrapped, name, None) for name in ("observation_space", "action_space")}
        return {
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "limit": base.limit,
            "has_mask": self._read_mask is not None,
            "unwrapped": spaces
            | {
                "metadata": env.metadata,
                "render_mode": render_mode,
                "reward_threshold": reward_threshold(env),
            },
        }

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        assert self.env is not None
        if self._obs is None and seed is not None:  # as a learner seeds those of its own process
            seed_global_generators(seed)
        return self._with_base(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        assert self.env is not None
        return self._with_base(self.env.step(action))

    def action_masks(self) -> np.ndarray:
        assert self._read_mask is not None
        return self._read_mask(self._obs)

    def render(self) -> Any:
        assert self.env is not None
        return self.env.render()

    def _with_base(self, outcome: Any) -> Any:
        *rest, info = outcome
        self._obs = rest[0]
        # A handle such as a socket or a lock means nothing in another process.
        if info and not can_travel(info):
            info = {key: value for key, value in info.items() if can_travel(value)}
        raw = self._obs if self._raw is None else self._raw.observation
        return (*rest, info), raw, self._base.total_reward


def can_travel(value: Any) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def _for_the_owner(error: BaseException) -> BaseException:
    """`error` with its traceback as text, since a pickle holds none."""
    sent = error if can_travel(error) else RuntimeError(f"{type(error).__name__}: {error}")
    sent.add_note("In the environment's own process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    vars(sent)["kbrl_place"] = place_of(error)
    return sent


def _end_with(owner: int) -> None:
    while os.getppid() == owner:
        time.sleep(_POLL_SECONDS)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    connection, server = Connection(int(sys.argv[1])), _Server()
    os.set_inheritable(connection.fileno(), False)
    # A batch system signals every process of a job, and the owner needs this one until it has a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with, args=(int(sys.argv[2]),), daemon=True).start()
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                method, arguments = pickle.loads(connection.recv_bytes())
                try:
                    reply = pickle.dumps((getattr(server, method)(*arguments), None))
                except BaseException as error:
                    reply = pickle.dumps((None, _for_the_owner(error)))
                connection.send_bytes(reply)
    finally:
        if server.env is not None:
            server.env.close()


if __name__ == "__main__":
    main()
