"""Stop in good order at the first signal, and at once at the second."""

import signal
import threading
from collections.abc import Iterable


def stop_event(numbers: Iterable[signal.Signals]) -> threading.Event:
    """The first of these signals sets the event. Another raises `KeyboardInterrupt`."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    for number in numbers:
        signal.signal(number, on_signal)
    return stop
