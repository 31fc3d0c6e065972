import threading
import time
from types import SimpleNamespace

from attendant.runtime.engine.core_limiter import CoreLimiter, TimeSlice


def test_cores_are_shared_and_not_won_back_by_a_busy_worker():
    core_limiter, turns = CoreLimiter(cores=2), []

    def wide():
        with core_limiter.turn(threads=8):
            turns.append("wide")

    thread = threading.Thread(target=wide)
    with core_limiter.turn(threads=1):
        with core_limiter.turn(threads=1):
            thread.start()
            while not (core_limiter.queue or turns):
                time.sleep(0.001)
        turns.append("narrow")
    with core_limiter.turn(threads=1):
        turns.append("narrow again")
    thread.join()
    assert turns == ["narrow", "wide", "narrow again"]


def test_short_steps_get_as_much_time_as_the_long_step_that_they_waited_for(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("attendant.runtime.engine.core_limiter.time", clock)
    core_limiter, steps = CoreLimiter(cores=1), []

    def short_steps():
        cores = TimeSlice(core_limiter)
        for _ in range(12):
            with cores.step(threads=1):
                while not (core_limiter.queue or steps.count("long") == 2):
                    time.sleep(0.001)
                clock.now += 1
                steps.append("short")
        cores.release()

    thread = threading.Thread(target=short_steps)
    for turn in range(2):
        with core_limiter.turn(threads=1):
            if not turn:
                thread.start()
            while not core_limiter.queue:
                time.sleep(0.001)
            clock.now += 10
            steps.append("long")
    thread.join()
    assert steps == ["long", *["short"] * 10, "long", "short", "short"]
