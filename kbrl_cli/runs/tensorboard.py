"""A run's log for TensorBoard: SB3's tags, and what the rules did."""

from pathlib import Path

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from kbrl_cli.errors import UserError
from kbrl_cli.runs.evaluation import Scores
from kbrl_cli.runs.naming import run_name
from kbrl_cli.runs.run_state import RunState


def open_log(state: RunState) -> Logger:
    learner, root = state.learner, state.settings.tensorboard_log
    if root is not None:
        folder = str(Path(root, run_name(state.settings)))
        try:
            learner.set_logger(Logger(folder, [TensorBoardOutputFormat(folder)]))
        except OSError as error:
            raise UserError(f"cannot log for TensorBoard in {root}: {error.strerror}") from None
    learner.start_clock()
    return learner.logger


def log_evaluation(state: RunState, scores: Scores) -> None:
    learner, records = state.learner, state.records
    if not learner.logger.output_formats:
        return
    figures = {"eval/mean_reward": scores.mean_return, "eval/forbidden_choices": scores.forbidden_choices}
    if state.settings.has_knowledge:
        violations, dead_ends, *counts = records.totals(task.episode() for task in learner.tasks)
        figures |= {"rules/violations": violations, "rules/dead_ends": dead_ends}
        figures |= {f"counts/{name}": count for name, count in zip(records.count_names, counts, strict=True)}
        figures["rules/advice_rate"] = records.advice_rate()
    for tag, value in figures.items():
        if value is not None:
            learner.logger.record(tag, value)
    learner.dump_logs()
