"""Runs clingo's parser and grounder in a process of their own, which limits can end."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

import psutil

from kbrl_cli.errors import RunError
from kbrl_cli.knowledge import clingo_api, limits
from kbrl_cli.knowledge.diagnostics import Diagnostic, LimitError, Span

_REMEDY = "look for a recursion that counts without end, or a rule with many variables or large ranges"
_TOO_LONG = f"grounding takes too long: the limit is {limits.GROUNDING_SECONDS} seconds"
_TOO_LARGE = f"grounding needs too much memory: the limit is {limits.GROUNDING_BYTES // 2**20:,} MB"


def run(function: str, texts: list[str], blame: Span) -> list[dict[str, Any]]:
    """For each text, `{"result": ...}` from this function of clingo_api, or clingo's `{"messages": ...}`."""
    seconds, memory = limits.GROUNDING_SECONDS, limits.GROUNDING_BYTES
    job = {"function": function, "texts": texts, "seconds": seconds, "bytes": memory}
    # Not multiprocessing, which a Dask worker may not use. -P keeps this folder off the child's path.
    command, pipe = [sys.executable, "-P", clingo_api.__file__], subprocess.PIPE
    # A file, because after a timeout `communicate` does not go on writing to a pipe.
    with tempfile.TemporaryFile("w+") as request:
        json.dump(job, request)
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=pipe, stderr=pipe, text=True) as child:
            try:
                output, errors = _wait(child, blame)
            finally:
                child.kill()
    if child.returncode == 0:
        return json.loads(output)
    if "MemoryError" in errors or "alloc" in errors:
        raise LimitError(Diagnostic(_TOO_LARGE, blame, help=_REMEDY))
    if child.returncode < 0 or "RecursionError" in errors:
        message = "clingo cannot take this: it is nested too deeply, or past the limits on grounding"
        raise LimitError(Diagnostic(message, blame, help=_REMEDY))
    raise RunError(f"clingo could not be run: {errors.strip().rpartition(chr(10))[2]}")


def _wait(child: subprocess.Popen[str], blame: Span) -> tuple[str, str]:
    while True:
        try:
            return child.communicate(timeout=0.1)
        except subprocess.TimeoutExpired:
            _enforce_limits(child.pid, blame)


def _enforce_limits(pid: int, blame: Span) -> None:
    """Time is processor time, so that a busy machine does not turn a good file down."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if sum(process.cpu_times()[:2]) > limits.GROUNDING_SECONDS:
            raise LimitError(Diagnostic(_TOO_LONG, blame, help=_REMEDY))
        if process.memory_info().rss > limits.GROUNDING_BYTES:
            raise LimitError(Diagnostic(_TOO_LARGE, blame, help=_REMEDY))
