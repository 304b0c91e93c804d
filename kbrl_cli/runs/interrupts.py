"""The signals on which a process of ours leaves a checkpoint and stops."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT
GRACE_SECONDS = 10.0  # after a second signal, for the checkpoint


def stop_on_signals() -> None:
    """Treat SIGTERM, with which a batch system ends a job, as Ctrl-C. A second signal always ends us."""
    # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _interrupt)
    _watch_signals()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold one Ctrl-C back to the end of the block. A second is not held, since the block may hang."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held = False

    def hold(_number: int, _frame: FrameType | None) -> None:
        nonlocal held
        if held:
            raise KeyboardInterrupt
        held = True

    previous = signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if held:
        _interrupt(signal.SIGINT, None)


def _interrupt(_number: int, frame: FrameType | None) -> None:
    """Do what SIGINT now does, if possible without a signal, which would be counted as another."""
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(signal.SIGINT, frame)
    else:
        signal.raise_signal(signal.SIGINT)


@cache
def _watch_signals() -> None:
    """Python runs no handler while native code hangs, but it does write each signal to this pipe."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGURG, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def watch() -> None:
        heard = 0
        while heard < 2:
            heard += os.read(reader, 1)[0] in (signal.SIGINT, signal.SIGTERM)
        # The main thread sleeps on if a signal went to another, or came just before it fell asleep.
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            time.sleep(0.1)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
