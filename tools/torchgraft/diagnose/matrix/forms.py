"""Shows a matrix in the terminal, as CSV, as Markdown and as a page."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from torchgraft.backends.dtypes import in_order
from torchgraft.diagnose.matrix.model import BAD, Cell, CellStatus, Matrix, script_name
from torchgraft.report.html import filled_page, in_script
from torchgraft.report.markdown import code, plain
from torchgraft.report.summary import bad_device_line, setting_line
from torchgraft.report.terminal import first_few
from torchgraft.report.triage import BlamedOp

MEANINGS = {
    CellStatus.OK: "the same as on the CPU",
    CellStatus.FALLBACK: "right, but it runs on the CPU",
    CellStatus.WRONG: "a result or a gradient differs from the CPU's",
    CellStatus.UNSUPPORTED: "the device refuses it",
    CellStatus.CRASH: "it kills the process, or hangs",
    CellStatus.UNTESTED: "there is nothing to compare it with",
}
_CAUSES_SHOWN = 20


def matrix_notices(matrix: Matrix) -> list[str]:
    notices = [
        matrix.incomplete and f"The matrix is incomplete: {matrix.incomplete}.",
        "" if matrix.backward else "The backward pass was not tried.",
        *(bad_device_line(bad, matrix.setting.device_type) for bad in matrix.bad_devices),
        *matrix.warnings,
        "The device is simulated: this says nothing about hardware."
        if matrix.setting.simulated
        else "",
    ]
    return [notice for notice in notices if notice]


def _cause_lines(matrix: Matrix, shown: Callable[[Path], str]) -> Iterator[str]:
    """Yields a line for each op and kind of fault, with all its dtypes."""
    blames: dict[object, list[BlamedOp]] = {}
    for blame in (blame for cell in matrix.cells for blame in cell.blames):
        blames.setdefault((blame.key, blame.traits) if blame.op else blame.dtypes, []).append(blame)
    ranked = sorted(blames.values(), key=len, reverse=True)
    if ranked:
        yield "Causes, by the cells that each spoils:"
    for group in ranked[:_CAUSES_SHOWN]:
        cause = next(filter(None, map(matrix.cause_of, group)), group[0])
        dtypes = in_order(dtype for blame in group for dtype in blame.dtypes)
        yield f"  {len(group):,} x [{cause.kind}] {replace(cause, dtypes=dtypes).summary}"
        if cause.reproduction and matrix.stored:
            yield f"      script: {shown(matrix.stored.parent / script_name(cause))}"
    if len(ranked) > _CAUSES_SHOWN:
        yield f"  and {len(ranked) - _CAUSES_SHOWN:,} more causes, which the heat map shows"


def matrix_lines(matrix: Matrix, shown: Callable[[Path], str] = str) -> Iterator[str]:
    yield from _cause_lines(matrix, shown)
    fallbacks = Counter(op for cell in matrix.cells for op in cell.fell_back)
    lists = {
        "Bad cells with no op to blame": [
            f"{cell.id}: {cell.status}: {cell.message}, when {cell.trigger}"
            if cell.trigger
            else f"{cell.id}: {cell.status}: {cell.message}"
            for cell in matrix.cells
            if cell.status in BAD and not cell.blames
        ],
        "Cells that could not be checked in full": [
            f"{cell.id}: {cell.error or cell.message}"
            for cell in sorted(matrix.cells, key=lambda cell: not cell.error)
            if cell.error or (cell.status is CellStatus.UNTESTED and cell.samples)
        ],
        "Ops that fell back to the CPU, by cells": [
            f"{count:,} x {op}" for op, count in fallbacks.most_common()
        ],
    }
    for title, items in lists.items():
        if items:
            yield from (f"{title}:", *first_few(items, 10))
    cells = "1 cell" if len(matrix.cells) == 1 else f"{len(matrix.cells):,} cells"
    inputs = sum(cell.samples for cell in matrix.cells)
    yield f"{cells} with {inputs:,} inputs in {matrix.seconds:.1f} s: {setting_line(matrix.setting)}"
    yield from (f"{count:>9,} {status}" for status, count in matrix.counts().items() if count)
    yield from matrix_notices(matrix)


def _statuses(row: dict[str, Cell], dtypes: tuple[str, ...]) -> list[CellStatus]:
    return [row[dtype].status if dtype in row else CellStatus.UNTESTED for dtype in dtypes]


def matrix_csv(matrix: Matrix) -> str:
    text, dtypes = io.StringIO(), matrix.dtypes
    rows = ([op, *_statuses(row, dtypes)] for op, row in matrix.rows().items())
    csv.writer(text).writerows([["op", *dtypes], *rows])
    return text.getvalue()


def matrix_markdown(matrix: Matrix) -> Iterator[str]:
    dtypes, counts = matrix.dtypes, matrix.counts()
    yield from ("# Supported ops", "", f"{plain(setting_line(matrix.setting))}.", "")
    for notice in matrix_notices(matrix):
        yield from (f"**{plain(notice)}**", "")
    yield from ("| status | meaning | cells |", "|---|---|--:|")
    for status, meaning in MEANINGS.items():
        yield f"| {'(empty)' if status is CellStatus.UNTESTED else status} | {meaning} | {counts[status]:,} |"
    yield from ("", f"| op | {' | '.join(map(plain, dtypes))} |", "|---" * (len(dtypes) + 1) + "|")
    for op, row in matrix.rows().items():
        words = ("" if each is CellStatus.UNTESTED else each for each in _statuses(row, dtypes))
        yield f"| {code(op)} | {' | '.join(words)} |"


def matrix_page(matrix: Matrix) -> Iterator[str]:
    numbers = {cause: number for number, cause in enumerate(matrix.causes)}

    def described(cell: Cell | None) -> list[object] | None:
        if not cell:
            return None
        cause = matrix.script_of(cell)
        lines = [
            *(blame.summary for blame in cell.blames),
            f"In the backward pass: {cell.message}" if cell.in_backward else cell.message,
            "" if cell.error == cell.message else cell.error,
            cell.trigger and f"Trigger: {cell.trigger}",
            cell.sample and f"Smallest failing call: {cell.sample}",
            f"{cell.failed} of {cell.samples} inputs failed" if cell.failed else "",
            f"{cell.left_out} inputs were left out" if cell.left_out else "",
            f"Not called: {', '.join(cell.not_called)}" if cell.not_called else "",
            f"Fell back to the CPU: {', '.join(cell.fell_back)}" if cell.fell_back else "",
        ]
        return [cell.status, "\n".join(filter(None, lines)), numbers[cause] if cause else None]

    dtypes = matrix.dtypes
    data = {
        "dtypes": dtypes,
        "meanings": MEANINGS,
        "rows": [
            [op, [described(row.get(d)) for d in dtypes]] for op, row in matrix.rows().items()
        ],
        "scripts": [[script_name(cause), cause.script] for cause in matrix.causes],
    }
    return filled_page(
        "matrix",
        setting=setting_line(matrix.setting),
        notices=matrix_notices(matrix),
        data=[in_script(data)],
    )
