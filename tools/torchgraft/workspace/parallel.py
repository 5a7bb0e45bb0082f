"""Spreads work on syntax trees over the cores."""

import gc
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from torchgraft.listener import counting
from torchgraft.workspace.machine import cores

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_inherited: list[Callable[[int], Any]] = []  # filled in each child, so that no item is pickled


def _answer_in_child(number: int) -> Any:
    return _inherited[-1](number)


def on_all_cores(
    work: Callable[[Item], Answer], items: Sequence[Item], *, chunk: int = 4
) -> list[Answer]:
    """Maps `work` over `items` in forked children, each of which takes `chunk` at a time."""

    def answer(number: int) -> Answer:
        # Syntax trees are large and live briefly: collecting among them would double the time.
        gc.disable()
        try:
            return work(items[number])
        finally:
            gc.enable()
            gc.collect(0)  # or the next item would turn it off again before it has run

    numbers, children = range(len(items)), min(cores(), len(items) // chunk)
    if children < 2:
        return list(counting(map(answer, numbers), len(items)))
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(children, fork, _inherited.append, (answer,)) as pool:
        return list(counting(pool.map(_answer_in_child, numbers, chunksize=chunk), len(items)))
