"""Explicit knowledge in deep reinforcement learning.

The public names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "load_rules": "kbrl_cli.envs.rule_files",
    "KnowledgeOverride": "kbrl_cli.injection.sb3.wrapper",
    "KnowledgeMaskCallback": "kbrl_cli.injection.sb3.callback",
    "ShieldedPolicy": "kbrl_cli.injection.sb3.shielded_policy",
    "train": "kbrl_cli.runs.api",
    "load_agent": "kbrl_cli.runs.agent",
}

__all__ = [
    "KnowledgeMaskCallback",
    "KnowledgeOverride",
    "ShieldedPolicy",
    "load_agent",
    "load_rules",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
