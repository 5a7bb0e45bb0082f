import os
import signal
import time

from torchgraft.target.torchgraft_target.processes import ChildEnd, restart_clock, run_in_child


def test_a_child_that_dies_leaves_its_last_answer():
    def answers():
        yield "first"
        yield ["second"]
        os.kill(os.getpid(), signal.SIGTERM)
        yield "third"

    assert run_in_child(answers, 60) == ChildEnd(["second"], -signal.SIGTERM, in_time=True)


def test_each_step_has_the_time_that_it_asks_for():
    def answers():
        yield "before"
        restart_clock(0.05)
        time.sleep(30)
        yield "after"

    assert run_in_child(answers, 60) == ChildEnd("before", -signal.SIGKILL, in_time=False)
