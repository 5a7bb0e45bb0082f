"""Prints what `api replay` did."""

from collections.abc import Iterator

from torchgraft.apis.replay import ApiReplay, ReplayOptions, replay
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.summary import SIMULATED_NOTICE


def _lines(result: ApiReplay) -> Iterator[str]:
    if result.raised:
        yield f"{result.op or 'The call'} raised {result.raised}"
    for tensor in result.tensors:
        detail = tensor["flaw"] or f"{tensor['off_share']:.2%} of its elements are off"
        word = "passed" if tensor["passed"] else "FAILED" if tensor["compared"] else "unknown"
        yield f"{word}  {tensor['name']}: {detail}"
        for each in () if tensor["passed"] else tensor["worst"]:
            yield f"          at {each['index']}: {each['device']}, not {each['reference']}"
    verdict = "passed" if result.ok else "failed"
    yield f"{result.api} {verdict}: torch {result.torch}, backend {result.backend}"
    if result.simulated:
        yield SIMULATED_NOTICE


@command(ReplayOptions)
@format_flag()
def main(options: ReplayOptions, form: str) -> None:
    result = replay(options, terminal_context())
    finish(form, result.as_json(), _lines(result), result.ok)
