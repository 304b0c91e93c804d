"""The signals on which a process of ours leaves a checkpoint and stops."""

import signal

INTERRUPTED = 128 + signal.SIGINT


def stop_on_signals() -> None:
    """Treat SIGTERM, with which a batch system ends a job, as Ctrl-C."""
    # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
