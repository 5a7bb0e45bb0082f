from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import project
from torchgraft.defaults import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    from torchgraft.apis.verbs.replay import ApiReplay


def _lines(result: "ApiReplay") -> Iterator[str]:
    from torchgraft.report.summary import SIMULATED_NOTICE

    if result.raised:
        yield f"{result.op or 'The call'} raised {result.raised}"
    for tensor in result.tensors:
        detail = tensor["flaw"] or f"{tensor['off_share']:.2%} of its elements are off"
        yield f"{'passed' if tensor['passed'] else 'FAILED'}  {tensor['name']}: {detail}"
        for each in () if tensor["passed"] else tensor["worst"]:
            yield f"          at {each['index']}: {each['device']}, not {each['reference']}"
    verdict = "passed" if result.passed else "failed"
    yield f"{result.api} {verdict}: torch {result.torch}, backend {result.backend}"
    if result.simulated:
        yield SIMULATED_NOTICE


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="A pickle or a torch.save file.")],
    api: Annotated[str, Option(metavar="NAME", help="What was called, as in torch.nn.LSTM.")],
    diff_thd: Annotated[
        float, Option(metavar="X", help="An element is off if |a - b| > X * max(1, |b|).")
    ] = DEFAULT_THRESHOLD,
    pct_thd: Annotated[
        float, Option(metavar="X", help="A tensor is off if a larger share of its elements is.")
    ] = DEFAULT_THRESHOLD,
    strict: Annotated[
        bool, Option("--strict", help="Make no allowance for the CPU's own error.")
    ] = False,
    emit: Annotated[
        Path | None, Option(metavar="FILE", help="Write a regression test, and its inputs.")
    ] = None,
    python: options.Python = None,
    backend: options.Backend = None,
    release: options.Release = None,
    faults: options.Faults = None,
    chip: options.Chip = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Run a captured call on the device, against the CPU."""
    result = project().api_replay(
        file,
        api=api,
        diff_thd=diff_thd,
        pct_thd=pct_thd,
        strict=strict,
        emit=emit,
        python=python,
        backend=backend,
        release=release,
        faults=faults,
        chip=chip,
    )
    finish(form, result.as_json(), _lines(result), result.ok)
