import threading
import time

from attendant.service.engine.gate import Gate


def test_cores_are_shared_and_not_won_back_by_a_busy_lane():
    gate, turns = Gate(cores=2), []

    def wide():
        with gate.turn(threads=8):
            turns.append("wide")

    thread = threading.Thread(target=wide)
    with gate.turn(threads=1):
        with gate.turn(threads=1):
            thread.start()
            while not (gate.queue or turns):
                time.sleep(0.001)
        turns.append("narrow")
    with gate.turn(threads=1):
        turns.append("narrow again")
    thread.join()
    assert turns == ["narrow", "wide", "narrow again"]
