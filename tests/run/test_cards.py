"""The controller, with slots that start no process and check what they are given."""

import ast
import threading
import time
from dataclasses import replace
from functools import partial

import pytest

from torchgraft.report.results import Result
from torchgraft.run.controller import Controller
from torchgraft.run.memory import default_memory_limit
from torchgraft.run.pool import Seat
from torchgraft.run.ranks import lacked_devices, starts_ranks
from torchgraft.run.scheduler import FileTask, Scheduler
from torchgraft.run.slot import Assignment
from torchgraft.target.torchgraft_target.messages import (
    Collected,
    Device,
    Exited,
    FileReport,
    Report,
    WantsBatch,
)


class Cluster:
    """Every file has the tests `a` and `b`. It is also the run's ledger."""

    def __init__(self, machines, bad=(), events=None):
        self.machines, self.bad, self.events = machines, set(bad), events or {}
        self.results, self.jobs, self.running = {}, [], []
        self.lock = threading.Lock()

    def choose(self, path, names):
        return names

    def record(self, result):
        assert result.id not in self.results
        self.results[result.id] = result
        return result

    def finish_file(self, path, seconds):
        pass

    def run(self, single="", ranks="", most_jobs=None):
        tasks = [FileTask(name, 1, ranks=name in ranks) for name in single + ranks]
        scheduler = Scheduler(tasks, self)
        controller = Controller(lambda device: scheduler, most_jobs)
        seats = [Seat(name, name, own) for name, shares in self.machines.items() for own in shares]
        self.stopped = controller.run([partial(Slot, self, seat) for seat in seats], lambda: None)
        self.named = {(bad.host, bad.device, bad.after) for bad in controller.bad_devices}
        return {name: result.outcome for name, result in self.results.items()}


class Slot:
    def __init__(self, cluster, seat):
        self.cluster, self.own = cluster, seat

    def seat(self):
        return self.own

    def is_bad(self, cards):
        return any((self.own.machine, card) in self.cluster.bad for card in cards)

    def start(self, cards=()):
        if self.is_bad(cards):
            time.sleep(0.2)  # the other cards do all that they can meanwhile
        return Device("npu", problem="it hangs" if self.is_bad(cards) else "")

    def begin(self, job):
        self.job = vars(job.task) | vars(job) | {"machine": self.own.machine}
        with self.cluster.lock:
            self.job["beside"] = [
                j for j in self.cluster.running if j["machine"] == self.own.machine
            ]
            self.cluster.running.append(self.job)
            self.cluster.jobs.append(self.job)

    def end(self, *events):
        with self.cluster.lock:
            self.cluster.running = [job for job in self.cluster.running if job is not self.job]
        return [*events, Exited(0)]

    def exchange(self, message):
        time.sleep(0.005)
        if isinstance(message, Assignment):
            self.begin(message)
            if self.is_bad(message.cards):
                return self.end(FileReport("error"))
            return [Collected(["a", "b"]), WantsBatch()]
        if not message.names:
            return self.end()
        [name] = message.names
        event = self.cluster.events.get(f"{self.job['path']}::{name}", lambda slot: {})(self)
        result = replace(Report("passed", name=name), **event)
        return self.end(result) if event.get("probe_problem") else [result, WantsBatch()]

    def close(self):
        pass


def one_each(cards):
    return [(card,) for card in cards]


def test_ranks_have_the_sound_cards_of_the_largest_machine_to_themselves():
    cluster = Cluster({"big": one_each("3210"), "small": one_each("01")}, bad=[("big", "1")])
    assert set(cluster.run(single="cdefghij", ranks="xyz").values()) == {"passed"}
    assert cluster.named == {("big", "1", "")}
    for job in cluster.jobs:
        if job["ranks"]:
            assert (job["machine"], job["cards"], job["beside"]) == ("big", ("0", "2", "3"), [])
            assert job["workers"] == 1
        else:
            assert len(job["cards"]) == 1
            assert not any(other["ranks"] for other in job["beside"])


def test_with_no_cards_only_the_files_with_ranks_take_turns():
    cluster = Cluster({"here": [()] * 3})
    assert len(cluster.run(single="cdefgh", ranks="xyz")) == 18
    pairs = [(job["ranks"], other["ranks"]) for job in cluster.jobs for other in job["beside"]]
    assert pairs
    assert (True, True) not in pairs


def test_a_bad_card_is_named_although_the_others_finish_first():
    cluster = Cluster({"here": one_each("01")}, bad=[("here", "0")])
    assert cluster.run(single="f") == {"f::a": "passed", "f::b": "passed"}
    assert cluster.named == {("here", "0", "")}


def test_a_slot_with_several_cards_loses_only_the_bad_one():
    cluster = Cluster({"here": [("0", "1", "2")]}, bad=[("here", "0")])
    cluster.run(single="f")
    assert [job["cards"] for job in cluster.jobs] == [("1", "2")]


def spoils_its_process(slot):
    return {"outcome": "failed", "message": "its own", "probe_problem": "a wrong sum"}


def breaks_its_card(slot):
    slot.cluster.bad.add((slot.own.machine, slot.own.cards[0]))
    return spoils_its_process(slot)


@pytest.mark.parametrize(("event", "retired"), [(spoils_its_process, 0), (breaks_its_card, 1)])
def test_a_card_is_retired_only_if_it_fails_in_a_new_process_too(event, retired):
    cluster = Cluster({"here": one_each("01")}, events={"f::a": event})
    assert cluster.run(single="f") == {"f::a": "failed", "f::b": "passed"}
    assert cluster.results["f::a"].message == "its own"
    assert [after for _, _, after in cluster.named] == ["f::a"] * retired


def test_a_file_is_not_blamed_for_a_card_that_went_bad_unseen():
    def breaks_unseen(slot):
        slot.cluster.bad.add(("here", "0"))
        return {}

    cluster = Cluster({"here": [("0", "1")]}, events={"f::b": breaks_unseen})
    assert list(cluster.run(single="fg").values()) == ["passed"] * 4
    assert cluster.named == {("here", "0", "g")}


def test_the_run_ends_when_no_card_is_left():
    cluster = Cluster({"here": one_each("0")}, events={"f::a": breaks_its_card})
    assert cluster.run(single="fg") == {"f::a": "failed"}
    assert cluster.stopped == "every device failed its probe"


def test_a_test_that_lacked_devices_is_tried_on_all_of_them():
    def needs_two(slot):
        enough = len(slot.job["cards"]) > 1
        return {} if enough else {"outcome": "skipped", "message": "fewer than 2 devices detected"}

    cluster = Cluster({"here": one_each("01")}, events={"f::a": needs_two})
    assert cluster.run(single="f") == {"f::b": "passed", "f::a": "passed"}


def test_memory_is_shared_among_workers_and_not_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(192))
    monkeypatch.setattr("torchgraft.run.memory.memory_limits", list)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 1000 << 30}))
    cluster = Cluster({"here": one_each("01234567")})
    cluster.run(single="abcdefghijklmnopqrstuvwxyz")
    assert default_memory_limit(cluster.jobs[-1]["workers"]) == 100 << 30


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from torch.testing._internal.common_distributed import MultiProcessTestCase", True),
        ("from torch.testing._internal import common_fsdp", True),
        ("from torch.testing._internal.distributed._tensor.common_dtensor import Base", True),
        ("def f():\n    from torch_npu.testing.common_distributed import with_comms", True),
        ("mp.spawn(work, nprocs=2)", True),
        ("dist.init_process_group('hccl', world_size=size)", True),
        ("run([python, '-m', 'torch.distributed.run', script])", True),
        ("SCRIPT = 'import x\\ndist.init_process_group(name)'", True),
        ("from torch.testing._internal.distributed.fake_pg import FakeStore", False),
        ("dist.init_process_group(backend='fake', world_size=2)", False),
        ("dist.init_process_group('gloo', rank=0, world_size=1)", False),
        ("import torch.distributed as dist  # mp.spawn(f)", False),
    ],
)
def test_which_files_start_ranks(source, expected):
    assert starts_ranks(source.encode(), ast.parse(source)) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("Need at least 4 CUDA devices", True),
        ("this needs 2+ MLUs", True),
        ("multi-GPU not supported", True),
        ("Only runs on cuda", False),
        ("needs scipy 2", False),
    ],
)
def test_which_skips_ask_for_more_devices(reason, expected):
    assert lacked_devices(Result("f::a", "skipped", message=reason), "mlu") == expected
