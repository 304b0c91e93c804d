"""What a run tells its caller as it goes on."""

from typing import NamedTuple


class Progress(NamedTuple):
    step: int
    total: int
    episodes: int
    mean_return: float | None
    advice_rate: float | None
    eval_return: float | None
