"""Runs in the target interpreter, on four cards, of which card 2 is bad.

Only forked children use a device, so each starts as a new process would, at no cost.
"""

import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist
from torchgraft_sim.faults import break_device, inject_described
from torchgraft_sim.settings import SettingError

FORK = multiprocessing.get_context("fork")


def answers(*jobs, seconds=60):
    """What each job returns or raises, side by side. None if it does not end."""

    def answer(job, pipe):
        try:
            pipe.send(job())
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")

    pipes = [FORK.Pipe() for _ in jobs]
    children = [
        FORK.Process(target=answer, args=(job, pipe[1]))
        for job, pipe in zip(jobs, pipes, strict=True)
    ]
    for child in children:
        child.start()
    found = [ours.recv() if ours.poll(seconds) else None for ours, _ in pipes]
    for child in children:
        child.kill()
    return found


def seeing(cards, job):
    def run():
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = cards
        return job()

    return run


def total(device="npu"):
    return (torch.ones(3, device=device) * 2).sum().item()


@pytest.mark.parametrize(
    ("cards", "count"),
    [("1,3", 2), ("", 0), ("4", 0), ("0,3,4", 2), ("1,0", 0), ("1,1", 0), ("0, 1", 1), ("-1", 0)],
)
def test_the_variable_picks_cards(cards, count):
    def counts():
        return torch.accelerator.device_count(), torch.npu.is_available()

    found, beyond = answers(seeing(cards, counts), seeing(cards, lambda: total(f"npu:{count}")))
    assert found == (count, count > 0)
    assert "invalid device ordinal" in beyond


def test_the_variable_is_not_read_once_a_device_is_in_use():
    assert answers(lambda: (total(), seeing("0", torch.npu.device_count)())) == [(6, 4)]


def test_a_bad_card_is_known_by_its_physical_number():
    first, second, name, copied = answers(
        seeing("1,2", total),
        seeing("1,2", lambda: total("npu:1")),
        seeing("2", torch.npu.get_device_name),
        lambda: torch.ones(1).to("npu:2").shape,
    )
    assert (first, name) == (6, "Ascend910B1")
    assert second.startswith("RuntimeError: NPU function error")
    assert copied.startswith("RuntimeError: NPU function error")


def test_a_card_can_go_bad_midway():
    def results():
        counted, flags = torch.tensor([1, 2], device="npu"), torch.tensor([True], device="npu")
        filled = torch.empty(1, device="npu")
        torch._foreach_zero_([filled])
        return [total(), counted.tolist(), flags.tolist(), filled.tolist()]

    def spoilt():
        before = results()
        break_device(0, "values")
        return before, results(), total("npu:1")

    ((before, after, neighbour),) = answers(seeing("1,3", spoilt))
    assert (before, neighbour) == ([6, [1, 2], [True], [0]], 6)
    assert all(sound != wrong for sound, wrong in zip(before, after, strict=True))


def test_a_card_can_hang():
    def hung():
        break_device(0, "hang")
        return total()

    assert answers(hung, seconds=0.5) == [None]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("flpi=values", "no such op 'flpi'. Did you mean flip"),
        ("add.tensor=values", "no such op 'add.tensor'. Did you mean add.Tensor"),
        ("flip.Scalar_list=cpu", "There are flip.default, flip.out"),
        ("flaot64=unsupported", "no such op or dtype 'flaot64'. Did you mean float64"),
        ("add:flaot16=crash", "no such dtype 'flaot16'. Did you mean float16"),
        ("npu:4=error", "no such card 'npu:4'. There are npu:0, npu:1, npu:2, npu:3"),
        ("add=values@ofset", "no such trigger 'ofset'. Did you mean offset"),
        ("add=values@size", "as in @size:1024"),
        ("add=values@given:alfa", "no parameter 'alfa'. Did you mean alpha"),
        ("add=hang", "no such card 'add'"),
        ("npu:1=gradient", "one of values, error, hang"),
    ],
)
def test_a_misspelt_fault_is_named(fault, message):
    with pytest.raises(SettingError, match=message):
        inject_described(fault)


def ranks(store, places, work):
    """Each place is the cards that a rank sees, and the index that it makes current."""

    def rank_job(rank, index):
        def run():
            torch.npu.set_device(index)
            dist.init_process_group("hccl", f"file://{store}", rank=rank, world_size=len(places))
            return work(rank)

        return run

    jobs = [seeing(cards, rank_job(rank, index)) for rank, (cards, index) in enumerate(places)]
    return answers(*jobs)


def reduce(rank):
    x = torch.ones(1, device="npu")
    dist.all_reduce(x)
    dist.barrier()
    return x.item()


def ring(rank):
    size = dist.get_world_size()
    sent, received = torch.full((1,), rank, device="npu"), torch.full((1,), -1, device="npu")
    for work in [dist.isend(sent, (rank + 1) % size), dist.irecv(received, (rank - 1) % size)]:
        work.wait()
    dist.barrier()
    return received.item()


@pytest.mark.parametrize(
    ("places", "work"),
    [
        ([("0,1", 0), ("0,1", 0)], reduce),
        ([("0,1", 1), ("1", 0), ("3", 0)], reduce),
        ([("0,1", 0), ("0,1", 0)], ring),
        ([("0,1", 0), ("0,1", 0)], lambda rank: dist.barrier()),
    ],
)
def test_ranks_on_one_card_are_all_refused(tmp_path, places, work):
    for answer in ranks(tmp_path / "store", places, work):
        assert answer.startswith("RuntimeError: HCCL function error")
        assert "Ranks 0 and 1 use the same physical device" in answer


def test_ranks_may_have_one_index_on_different_cards(tmp_path):
    places = [("0", 0), ("1", 0), ("3", 0)]
    assert ranks(tmp_path / "a", places, reduce) == [3, 3, 3]
    assert ranks(tmp_path / "b", places, ring) == [2, 0, 1]


def test_only_a_collective_on_the_device_is_refused(tmp_path):
    def on_cpu(rank):
        x, group = torch.ones(1), dist.new_group(backend="gloo")
        dist.all_reduce(x, group=group)
        dist.monitored_barrier(group)
        return x.item()

    assert ranks(tmp_path / "store", [("0", 0), ("0", 0)], on_cpu) == [2, 2]
