from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish, working

if TYPE_CHECKING:
    from torchgraft.apis.replay import Replayed


def _lines(result: "Replayed") -> Iterator[str]:
    if result.raised:
        yield f"{result.op or 'The call'} raised {result.raised}"
    for tensor in result.tensors:
        detail = tensor["flaw"] or f"{tensor['off_share']:.2%} of its elements are off"
        yield f"{'passed' if tensor['passed'] else 'FAILED'}  {tensor['name']}: {detail}"
        for each in () if tensor["passed"] else tensor["worst"]:
            yield f"          at {each['index']}: {each['device']}, not {each['reference']}"


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="A pickle or a torch.save file.")],
    api: Annotated[str, Option(metavar="NAME", help="What was called, as in torch.nn.LSTM.")],
    diff_thd: Annotated[
        float, Option(metavar="X", help="An element is off if |a - b| > X * max(1, |b|).")
    ] = 0.001,
    pct_thd: Annotated[
        float, Option(metavar="X", help="A tensor is off if a larger share of its elements is.")
    ] = 0.001,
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
    from torchgraft.apis import replay as replaying
    from torchgraft.simulator.launch import Simulation
    from torchgraft.workflows.running import choose_profile, choose_target
    from torchgraft.workspace.layout import Workspace

    workspace, limits = Workspace.find(), replaying.Limits(diff_thd, pct_thd, strict)
    with working("replaying the call"):
        target = choose_target(workspace, release, python)
        profile = choose_profile(workspace, backend)
        simulation = Simulation(chip=chip, faults=tuple(faults or ()))
        result = replaying.replay(file, api, target, profile, limits, simulation, emit)
    top = {
        "api": api,
        "torch": target.torch_version,
        "backend": profile.name,
        "simulated": profile.simulated,
        "passed": result.passed,
        **vars(result),
    }
    verdict = "passed" if result.passed else "failed"
    lines = [
        *_lines(result),
        f"{api} {verdict}: torch {target.torch_version}, backend {profile.name}",
    ]
    lines += ["The device is simulated: a pass here is no pass on hardware."] * profile.simulated
    finish(form, top, lines, result.passed)
