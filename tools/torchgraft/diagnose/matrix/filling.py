"""`matrix`: tries every op in every dtype, on the workers of `run`."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.backends.dtypes import COMMON_DTYPES, dtypes_meant, in_order, no_such_dtype
from torchgraft.diagnose.matrix.known_cells import Header, KnownCells
from torchgraft.diagnose.matrix.ledger import MOST_DEATHS, CellLedger
from torchgraft.diagnose.matrix.model import MATRIX_FOLDER, Matrix
from torchgraft.diagnose.matrix.output import write_matrix
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Progress
from torchgraft.options import Argument, Flag
from torchgraft.report.results import Setting
from torchgraft.report.shards import parse_shard, shard_suffix
from torchgraft.run.controller import Controller
from torchgraft.run.fingerprint import device_fingerprint
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import no_test_ran_error, open_slots, slot_spec
from torchgraft.run.scheduler import FileTask, Scheduler
from torchgraft.target.torchgraft_target.messages import CellSettings, Device
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.config import Config
from torchgraft.workspace.context import Context
from torchgraft.workspace.locking import locked

_TABLE_OF_ENTRIES = "torch.testing._internal.common_methods_invocations"
# A first guess of a dtype's seconds, for all entries and for a chosen few.
_WHOLE_COLUMN, _SHORT_COLUMN = 200.0, 5.0


def _dtypes(given: tuple[str, ...]) -> tuple[str, ...]:
    """Returns torch's names for them. Each text may be a list with commas."""
    dtypes: list[str] = []
    for name in (name for text in given for name in text.replace(",", " ").split()):
        if not (meant := dtypes_meant(name)):
            raise TorchgraftError(f"--dtype: {no_such_dtype(name)}")
        dtypes += meant
    return tuple(dtypes)


@dataclass(frozen=True, kw_only=True)
class MatrixOptions:
    ops: Annotated[tuple[str, ...], Argument("An entry of OpInfo, or a pattern.", "OP")] = ()
    dtypes: Annotated[
        tuple[str, ...], Flag("By default, all 13.", "NAME", "--dtype", parse=_dtypes)
    ] = ()
    forward_only: Annotated[bool, Flag("Do not compare gradients.")] = False
    samples: Annotated[int | None, Flag("Try at most N of upstream's samples in a cell.", "N")] = (
        None
    )
    effort: Annotated[
        int,
        Flag(
            "Scales the number of inputs. With 0, only upstream's samples are tried.",
            "N",
            may_be_zero=True,
        ),
    ] = 1
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    out: Annotated[Path | None, Flag("The folder for the matrix.", "DIR")] = None
    jobs: flags.Jobs = None
    timeout: Annotated[float | None, Flag("Seconds that one call may take.", "S")] = None
    memory_gb: flags.Memory = None
    resume: Annotated[bool, Flag("Go on with the last matrix.")] = False
    shard: flags.Shard = ""
    executor: flags.Executor = "local"
    faults: flags.Faults = ()
    chip: flags.Chip = None
    devices: flags.Devices = None


class _Filling:
    def __init__(self, options: MatrixOptions, request: RunRequest) -> None:
        journal = request.out / f"cells{shard_suffix(options.shard)}.jsonl"
        self.known = KnownCells(journal, options.resume)
        if not (options.ops or options.dtypes):
            resumed = self.known.resumed_header
            options = replace(options, ops=resumed.ops, dtypes=resumed.dtypes)
        self.options, self.request = options, request
        self.dtypes = in_order(options.dtypes or COMMON_DTYPES)
        weight = _SHORT_COLUMN if options.ops else _WHOLE_COLUMN
        self.tasks = [FileTask(dtype, weight) for dtype in self.dtypes]
        self.ledger = CellLedger(self.known, options.ops, options.shard)
        self.scheduler = Scheduler(self.tasks, self.ledger, MOST_DEATHS)
        self.setting: Setting | None = None
        self.warnings: dict[str, None] = {}

    def on_device(self, device: Device) -> Scheduler:
        options, request, profile = self.options, self.request, self.request.profile
        if problem := device.recorder_problem:
            self.warnings[f"The ops of the cells were not recorded. {problem}"] = None
        if self.setting:
            return self.scheduler
        fingerprint = device_fingerprint(request.target, profile, request.simulation)
        header = Header(
            device.name,
            not options.forward_only,
            options.samples,
            options.ops,
            self.dtypes,
            effort=options.effort,
        )
        self.known.start(replace(header, fingerprint=fingerprint))
        self.setting = Setting(
            backend=profile.name,
            simulated=device.simulated,
            device=device.name,
            torch=device.torch,
            shard=options.shard,
            plan=cache_key(header, parse_shard(options.shard)[1]) if options.shard else "",
            device_type=profile.device_type,
            selection=options.ops,
            vendor=device.vendor,
            fingerprint=fingerprint,
        )
        return self.scheduler

    def _works(self) -> dict[str, tuple[str, ...]]:
        works: dict[str, list[str]] = {}
        for op, dtype in sorted(self.known.working_ops):
            works.setdefault(op, []).append(dtype)
        return {op: in_order(dtypes) for op, dtypes in works.items()}

    def run(self, progress: Progress | None) -> Matrix:
        options, request, start = self.options, self.request, time.monotonic()
        cells = CellSettings(not options.forward_only, options.samples, options.effort)
        spec = replace(slot_spec(request, compares_ops=True), matrix=cells)
        preload = (_TABLE_OF_ENTRIES,) if request.profile.fork_safe else ()

        def tick() -> None:
            if progress:
                progress(self.scheduler.share_done(), self.ledger.statuses)

        controller = Controller(self.on_device, request.jobs, self.ledger)
        with open_slots(request, spec, self.tasks, lambda slots: preload) as slots:
            stopped = controller.run(slots, tick)
        if not self.setting:
            raise no_test_ran_error(stopped, controller.bad_devices, request.profile.device_type)
        gaps = list(self.ledger.problems)
        if gaps and not self.known.cells:
            raise TorchgraftError(f"With {request.target.python}, {gaps[0]}")
        if stopped:
            gaps.append(f"{stopped}; --resume goes on with it")
        places = {dtype: place for place, dtype in enumerate(self.dtypes)}
        return Matrix(
            setting=self.setting,
            cells=sorted(self.known.cells.values(), key=lambda c: (c.op, places.get(c.dtype, -1))),
            causes=self.known.causes,
            works=self._works(),
            backward=not options.forward_only,
            effort=options.effort,
            seconds=time.monotonic() - start,
            incomplete="; ".join(gaps),
            warnings=tuple(self.warnings),
            bad_devices=tuple(controller.bad_devices),
        )


def matrix_folder(context: Context, release: str | None) -> Path:
    build = context.release(release).build if context.workspace else context.folder / "build"
    return build / MATRIX_FOLDER


def _workers(options: MatrixOptions, context: Context, empty: Path) -> RunRequest:
    """Returns the run whose workers try the cells. It has no tests, so its tree is `empty`."""
    workspace = context.workspace
    config = workspace.config if workspace else Config()
    profile = choose_profile(workspace, options.backend)
    if profile.device_type == "cpu":
        raise TorchgraftError("A matrix compares a device with the CPU. Pass another --backend.")
    return RunRequest(
        tree=empty,
        target=choose_target(workspace, options.release, options.python),
        profile=profile,
        out=options.out or matrix_folder(context, options.release),
        timeout=options.timeout or config.timeout,
        memory_gb=options.memory_gb or config.memory_gb,
        jobs=options.jobs,
        executor=options.executor,
        faults=options.faults,
        chip=options.chip,
        devices=options.devices,
    )


def matrix(options: MatrixOptions, context: Context) -> Matrix:
    """Gives every cell a status, and writes the matrix in all its forms.

    After Ctrl-C it returns a matrix that is incomplete.
    """
    with tempfile.TemporaryDirectory() as empty:
        with context.listener.working("preparing the interpreter"):
            request = _workers(options, context, Path(empty))
        with locked(request.out / f"shard {options.shard}"), context.listener.testing() as progress:
            return write_matrix(_Filling(options, request).run(progress), request.out)
