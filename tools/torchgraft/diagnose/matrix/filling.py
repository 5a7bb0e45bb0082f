"""Fills a matrix, on the workers of `run`."""

import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.backends.dtypes import COMMON_DTYPES, in_order
from torchgraft.backends.profile import Profile
from torchgraft.diagnose.matrix.journal import CellJournal
from torchgraft.diagnose.matrix.ledger import MOST_DEATHS, CellLedger
from torchgraft.diagnose.matrix.model import Matrix
from torchgraft.diagnose.matrix.output import write_matrix
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Progress
from torchgraft.report.results import Setting
from torchgraft.report.shards import parse_shard, shard_suffix
from torchgraft.run.controller import Controller
from torchgraft.run.executors import check_executor
from torchgraft.run.fingerprint import device_fingerprint
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import not_begun, open_slots, slot_spec
from torchgraft.run.scheduler import FileTask, Scheduler
from torchgraft.simulator.launch import Simulation
from torchgraft.target.torchgraft_target.messages import Device, MatrixOptions
from torchgraft.upstream.target import Target
from torchgraft.workspace.cache import cache_key, locked
from torchgraft.workspace.config import DEFAULT_TIMEOUT

_TABLE_OF_ENTRIES = "torch.testing._internal.common_methods_invocations"
# A first guess of a dtype's seconds, for all entries and for a chosen few.
_WHOLE_COLUMN, _SHORT_COLUMN = 60.0, 2.0


@dataclass(frozen=True)
class MatrixRequest:
    target: Target
    profile: Profile
    out: Path
    ops: tuple[str, ...] = ()  # entries of OpInfo, or patterns; by default all
    dtypes: tuple[str, ...] = ()  # by default, all that OpInfo has samples for
    backward: bool = True
    samples: int | None = None  # the most of upstream's that a cell tries
    simulation: Simulation = field(default_factory=Simulation)
    timeout: float = DEFAULT_TIMEOUT
    memory_gb: float | None = None
    jobs: int | None = None
    shard: str = ""
    executor: str = "local"
    resume: bool = False


class _Filling:
    def __init__(self, request: MatrixRequest) -> None:
        self.journal = CellJournal(request.out / f"cells{shard_suffix(request.shard)}.jsonl")
        earlier = self.journal.header() if request.resume else None
        if earlier and not (request.ops or request.dtypes):
            request = replace(request, ops=earlier.strings("ops"), dtypes=earlier.strings("dtypes"))
        self.request = request
        self.dtypes = in_order(request.dtypes or COMMON_DTYPES)
        weight = _SHORT_COLUMN if request.ops else _WHOLE_COLUMN
        self.tasks = [FileTask(dtype, weight) for dtype in self.dtypes]
        self.ledger = CellLedger(self.journal, request.ops, request.shard)
        self.scheduler = Scheduler(self.tasks, self.ledger, MOST_DEATHS)
        self.setting: Setting | None = None
        self.warnings: dict[str, None] = {}

    def on_device(self, device: Device) -> Scheduler:
        request, profile = self.request, self.request.profile
        if problem := device.recorder_problem:
            self.warnings[f"The ops of the cells were not recorded. {problem}"] = None
        if self.setting:
            return self.scheduler
        header = {
            "backend": profile.name,
            "device": device.name,
            "torch": device.torch,
            "faults": list(request.simulation.faults),
            "backward": request.backward,
            "samples": request.samples,
            "ops": request.ops,
            "dtypes": self.dtypes,
        }
        fingerprint = device_fingerprint(request.target, profile, request.simulation)
        self.journal.start(header | {"fingerprint": fingerprint}, request.resume)
        self.setting = Setting(
            backend=profile.name,
            simulated=device.simulated,
            device=device.name,
            torch=device.torch,
            shard=request.shard,
            plan=cache_key(header, parse_shard(request.shard)[1]) if request.shard else "",
            device_type=profile.device_type,
            selection=request.ops,
            vendor=device.vendor,
            fingerprint=fingerprint,
        )
        return self.scheduler

    def _works(self) -> dict[str, tuple[str, ...]]:
        works: dict[str, list[str]] = {}
        for op, dtype in sorted(self.journal.works):
            works.setdefault(op, []).append(dtype)
        return {op: in_order(dtypes) for op, dtypes in works.items()}

    def run(self, empty: Path, progress: Progress | None) -> Matrix:
        request, start = self.request, time.monotonic()
        workers = RunRequest(
            tree=empty,
            target=request.target,
            profile=request.profile,
            out=request.out,
            simulation=request.simulation,
            timeout=request.timeout,
            memory_gb=request.memory_gb,
            jobs=request.jobs,
            executor=request.executor,
        )
        options = MatrixOptions(request.backward, request.samples)
        spec = replace(slot_spec(workers, compares_ops=True), matrix=options)
        preload = (_TABLE_OF_ENTRIES,) if request.profile.fork_safe else ()

        def tick() -> None:
            if progress:
                progress(self.scheduler.share_done(), self.ledger.statuses)

        controller = Controller(self.on_device, request.jobs, self.ledger)
        with open_slots(workers, spec, self.tasks, lambda slots: preload) as slots:
            stopped = controller.run(slots, tick)
        if not self.setting:
            raise not_begun(stopped, controller.bad_devices, request.profile.device_type)
        gaps = list(self.ledger.problems)
        if gaps and not self.journal.cells:
            raise TorchgraftError(f"With {request.target.python}, {gaps[0]}")
        if stopped:
            gaps.append(f"{stopped}; --resume goes on with it")
        places = {dtype: place for place, dtype in enumerate(self.dtypes)}
        return Matrix(
            setting=self.setting,
            cells=sorted(
                self.journal.cells.values(), key=lambda c: (c.op, places.get(c.dtype, -1))
            ),
            causes=self.journal.causes,
            works=self._works(),
            backward=request.backward,
            seconds=time.monotonic() - start,
            incomplete="; ".join(gaps),
            warnings=tuple(self.warnings),
            bad_devices=tuple(controller.bad_devices),
        )


def fill_matrix(request: MatrixRequest, progress: Progress | None = None) -> Matrix:
    """Gives every cell a status, and writes the matrix in all its forms into `request.out`.

    After Ctrl-C it returns a matrix that is incomplete.
    """
    check_executor(request.executor)
    if request.profile.device_type == "cpu":
        raise TorchgraftError("A matrix compares a device with the CPU. Pass another --backend.")
    with locked(request.out / f"shard {request.shard}"), tempfile.TemporaryDirectory() as empty:
        return write_matrix(_Filling(request).run(Path(empty), progress), request.out)
