"""A copy of an environment in a process of its own, for a simulator that is slow, or that a process can
hold only one of.

Gymnasium's AsyncVectorEnv does not serve: it forks a process that has PyTorch's threads, or else runs the
user's script again, and a worker that is stuck in a step outlives a parent that is killed.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import CloudpickleWrapper

from kbrl_cli.envs import isolated_server
from kbrl_cli.envs.base_layer import BaseLayer
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.conversion import set_conversion
from kbrl_cli.envs.imports import blame, import_object
from kbrl_cli.envs.make import imports_of
from kbrl_cli.errors import RunError
from kbrl_cli.literals import split_call

_CLOSING_SECONDS = 10
_STDERR = 2


class IsolatedEnv(gym.Wrapper):
    """Stands for `make_env(config, render_mode)`, wrappers included. Its base layer mirrors the real one."""

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # In a session of its own it hears no Ctrl-C, and can be killed with all its children.
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-u",
                    "-m",
                    isolated_server.__name__,
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._waiting = False
        try:
            fields = config.model_dump(include=set(EnvConfig.model_fields))
            remote = self._call("make", fields, render_mode, sys.path, _definitions(config))
        except BaseException:
            self.close()
            raise
        unwrapped: gym.Env = gym.Env()
        vars(unwrapped).update(remote["unwrapped"])
        self._base = BaseLayer(unwrapped, remote["limit"])
        super().__init__(self._base)
        self.observation_space, self.action_space = remote["observation_space"], remote["action_space"]
        set_conversion(self, config.conversion)
        if remote["has_mask"]:
            self.action_masks = lambda: self._call("action_masks")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start, self._base.observation, self._base.total_reward = self._call("reset", seed, options)
        return start

    def step(self, action: Any) -> Any:
        outcome, self._base.observation, self._base.total_reward = self._call("step", action)
        return outcome

    def render(self) -> Any:
        return self._call("render")

    def close(self) -> None:
        if self._connection.closed:
            return
        self._connection.close()
        try:
            # One that was interrupted in a call may be stuck in it.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(isolated_server.GRACE_SECONDS if self._waiting else _CLOSING_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _call(self, method: str, *arguments: Any) -> Any:
        self._send(method, *arguments)
        return self._receive()

    def _send(self, method: str, *arguments: Any) -> None:
        self._waiting = True
        with suppress(ConnectionError):  # `_receive` then finds that the process has ended
            self._connection.send_bytes(pickle.dumps((method, arguments)))

    def _receive(self) -> Any:
        try:
            reply = self._connection.recv_bytes()
        except EOFError, ConnectionError:
            self.close()
            raise RunError(
                f"the environment's process ended, with status {self._process.returncode}"
            ) from None
        self._waiting = False
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result


class ParallelEnv(IsolatedEnv):
    """After `begin_step` it works while its owner does, and `step` only waits for the outcome."""

    _begun = False

    def begin_step(self, action: Any) -> None:
        self._send("step", action)
        self._begun = True

    def _send(self, method: str, *arguments: Any) -> None:
        begun, self._begun = self._begun, False
        if begun and method == "step":
            return
        if begun:  # a failure or Ctrl-C has left that step behind
            self._connection.recv_bytes()
        super()._send(method, *arguments)


def _definitions(config: EnvConfig) -> bytes:
    """What the user's script registered or defined itself, which no import gives to another process."""
    registered_here = config.env in gym.registry and not config.gym_packages
    specs = {config.env: gym.registry[config.env]} if registered_here else {}
    targets = [split_call(text)[0] for text in imports_of(config) if text.startswith("__main__:")]
    objects = {target.partition(":")[2]: import_object(target) for target in targets}
    with blame(f"cannot send {config.env} to another process"):
        return pickle.dumps(CloudpickleWrapper(lambda: (specs, objects)))
