from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish, shown
from torchgraft.cli.run import Executor
from torchgraft.cli.terminal import project
from torchgraft.errors import TorchgraftError


def matrix(
    ops: Annotated[
        list[str] | None, Argument(metavar="OP", help="An entry of OpInfo, or a pattern.")
    ] = None,
    dtypes: Annotated[
        list[str] | None, Option("--dtype", metavar="NAME", help="By default, all 13.")
    ] = None,
    forward_only: Annotated[
        bool, Option("--forward-only", help="Do not compare gradients.")
    ] = False,
    samples: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Try at most N of upstream's samples in a cell."),
    ] = None,
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the matrix.")] = None,
    jobs: options.Jobs = None,
    timeout: Annotated[
        float | None, Option(min=0.001, metavar="S", help="Seconds that a cell may take.")
    ] = None,
    memory_gb: options.MemoryGb = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the last matrix.")] = False,
    shard: Annotated[str, Option(metavar="I/N", help="Try one of N parts.")] = "",
    executor: Annotated[Executor, Option(help="ray spreads over a cluster.")] = Executor.LOCAL,
    faults: options.Faults = None,
    chip: options.Chip = None,
    devices: options.Devices = None,
    join: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Try nothing, and join these shards.")
    ] = None,
    compare: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="What differs between two matrices.")
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Try every op in every dtype on the device, against the CPU."""
    from torchgraft.diagnose.matrix.forms import matrix_lines

    if (compare or join) and (ops or dtypes or (compare and (join or out))):
        raise TorchgraftError("--compare and --join take whole matrices, and do not go together.")
    if compare:
        changes = project().matrix_compare(*compare)
        finish(form, changes.as_json(), changes.lines(), changes.ok)
    if join:
        made = project().matrix_join(join, out=out)
    else:
        made = project().matrix(
            ops,
            dtypes=dtypes,
            forward_only=forward_only,
            samples=samples,
            release=release,
            python=python,
            backend=backend,
            out=out,
            jobs=jobs,
            timeout=timeout,
            memory_gb=memory_gb,
            resume=resume,
            shard=shard,
            executor=executor,
            faults=faults,
            chip=chip,
            devices=devices,
        )
    lines = list(matrix_lines(made, shown))
    if made.stored:
        lines.append(f"Heat map: {shown(made.stored.with_suffix('.html'))}")
    finish(form, made.as_json(), lines, made.ok)
