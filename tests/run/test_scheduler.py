from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from torchgraft.report.results import Result
from torchgraft.run.scheduler import FileTask, Sampling, Scheduler
from torchgraft.run.sharding import plan_shard


class Ledger:
    def __init__(self):
        self.results = []

    def choose(self, path, names):
        return names

    def record(self, result):
        self.results.append(result)
        return result

    def finish_file(self, path, seconds):
        pass


def test_the_longest_file_is_first_and_only_a_long_one_is_shared():
    scheduler = Scheduler([FileTask("short", 1), FileTask("long", 600)], Ledger())
    assert [scheduler.next_job(slot).path for slot in (0, 1)] == ["long", "short"]
    scheduler.collected(1, list("abcdef"), 1.0)
    assert scheduler.next_job(2) is None
    scheduler.collected(0, list("abcdef"), 1.0)
    assert scheduler.next_job(2).path == "long"
    assert (scheduler.next_batch(0), scheduler.next_batch(2)) == (["a"], ["f"])


def sampled(names, seed):
    ledger, left_out = Ledger(), {}
    sampling = Sampling(2.5, seed, left_out.__setitem__)
    scheduler = Scheduler([FileTask("f", 1)], ledger, sampling=sampling)
    scheduler.next_job(0)
    scheduler.collected(0, names, 60)
    held = []
    while not scheduler.takes_back_tests(0) and (held := held or scheduler.next_batch(0)):
        scheduler.finished(0, Result(f"f::{held.pop(0)}", "passed", seconds=1))
    scheduler.ended(0)
    assert scheduler.done
    return [result.id for result in ledger.results], left_out


def test_a_sample_ends_with_its_time_and_repeats_with_its_seed():
    names = [f"t{number}" for number in range(40)]
    ran, left_out = sampled(names, 1)
    assert (len(ran), left_out) == (3, {"f": 37})
    assert sampled(names[::-1], 1)[0] == ran != sampled(names, 2)[0]
    assert sampled(names[:2], 1)[1] == {}


def test_tests_get_an_outcome_even_if_their_file_cannot_start_again():
    ledger = Ledger()
    scheduler = Scheduler([FileTask("f", 1)], ledger)
    scheduler.next_job(0)
    scheduler.collected(0, ["a", "b"], 0)
    scheduler.next_batch(0)
    scheduler.finished(0, Result("f::a", "crashed"))
    scheduler.ended(0)
    while scheduler.next_job(0):
        scheduler.faulted(0, Result("f", "error", message="gone"))
        scheduler.ended(0)
    assert [(result.id, result.outcome) for result in ledger.results] == [
        ("f::a", "crashed"),
        ("f::b", "error"),
    ]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_every_test_has_one_result_whatever_is_lost(sizes, chance):
    ledger, jobs = Ledger(), {}
    scheduler = Scheduler([FileTask(str(n), 100.0 * size) for n, size in enumerate(sizes)], ledger)
    accidents, turn = [chance.choice(["crash", "loss", *[None] * 4]) for _ in range(12)], 0
    while not scheduler.done:
        slot = (turn := turn + 1) % 3
        if slot not in jobs:
            if task := scheduler.next_job(slot):
                scheduler.collected(slot, [f"t{n}" for n in range(sizes[int(task.path)])], 0)
                jobs[slot] = (task.path, [])
            continue
        path, queue = jobs[slot]
        queue += [] if queue else scheduler.next_batch(slot)
        accident = accidents.pop() if accidents and queue else None
        if queue and accident != "loss":
            scheduler.finished(
                slot, Result(f"{path}::{queue.pop(0)}", "crashed" if accident else "passed", 30)
            )
            if not accident:
                continue
        (scheduler.lost if accident == "loss" else scheduler.ended)(slot)
        del jobs[slot]
    expected = [f"{path}::t{n}" for path, size in enumerate(sizes) for n in range(size)]
    assert Counter(result.id for result in ledger.results) == Counter(expected)


@given(st.lists(st.floats(0.05, 500), min_size=1, max_size=12), st.integers(1, 6))
def test_each_test_is_in_one_shard(seconds, count):
    weight = {f"file{n}": value for n, value in enumerate(seconds)}
    plans = [plan_shard(weight, index, count) for index in range(1, count + 1)]
    assert len({fingerprint for _, fingerprint in plans}) == 1
    for path in weight:
        for name in "abcdefg":
            assert sum(path in shares and shares[path].holds(name) for shares, _ in plans) == 1
