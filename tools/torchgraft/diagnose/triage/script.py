"""`triage SCRIPT.py`: runs any script, and compares its ops with the CPU as it goes."""

import math
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.diagnose.triage.options import TriageOptions
from torchgraft.diagnose.triage.output import write_triage
from torchgraft.diagnose.triage.script_causes import ScriptFindings
from torchgraft.errors import TorchgraftError, last_words
from torchgraft.report.results import Outcome, Setting
from torchgraft.report.triage import TRIAGE_FOLDER, ScriptRun, Triage
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.run.scheduler import FileTask
from torchgraft.run.slot import Assignment, LocalSlot, SlotSpec
from torchgraft.simulator.launch import Simulation
from torchgraft.target.torchgraft_target import messages
from torchgraft.workspace.config import Config
from torchgraft.workspace.context import Context
from torchgraft.workspace.locking import locked

_OUTPUT_NAME = "output.txt"
_EXAMINE = "samples"
# How often a script is run again, each time with one more op on the CPU that has killed it.
_MOST_DEATHS = 3


class _OutOfTime(Exception):
    """The script has had its `--seconds`."""


@dataclass
class _Steps:
    """Runs the script until no op kills it, and then has its samples examined."""

    slot: LocalSlot
    samples: Path
    deadline: float
    show: Callable[[str], None]
    found: ScriptFindings = field(default_factory=ScriptFindings)

    def _work(self, job: str, hear: Callable[[messages.Event], None], deadline: float) -> None:
        """Has a worker take all the names that it offers and that have no report yet."""
        message: Assignment | messages.Batch | None = Assignment(FileTask(job, 1), (), workers=1)
        names: list[str] = []
        while time.monotonic() < deadline:
            events, message = self.slot.exchange(message), None
            for event in events:
                match event:
                    case messages.Collected():
                        names = [name for name in event.names if name not in self.found.examined]
                        self.found.offered = event.names
                    case messages.WantsBatch():
                        plan = messages.TriagePlan(self.found.crashed, ())
                        message, names = messages.Batch(names, dict.fromkeys(names, plan)), []
                    case messages.FileReport():
                        problem = f"{event.message}\n{last_words(event.details)}".strip()
                        raise TorchgraftError(f"Triage could not start its worker: {problem}")
                    case messages.Exited():
                        return
                    case _:
                        hear(event)
        raise _OutOfTime

    def _hear_of_script(self, event: messages.Event) -> None:
        self.found.hear_of_script(event)
        progress = self.found.progress
        self.show(f"running the script: {progress.calls:,} calls, {progress.compared:,} compared")

    def run_script(self) -> None:
        while True:
            self.found.begin_run()
            self._work(messages.RUN_SCRIPT, self._hear_of_script, self.deadline)
            op = self.found.deadly_op
            if not op or op in self.found.crashed or len(self.found.crashed) == _MOST_DEATHS:
                return
            self.found.crashed.append(op)
            for file in self.samples.iterdir():  # the next run comes at least as far
                file.unlink()

    def examine(self) -> None:
        self.show("examining the calls")
        found, known = self.found, -1
        # A worker that dies in one op's calls leaves the others to the next.
        while any(self.samples.glob("*.pt")) and known < len(found.examined):
            known = len(found.examined)
            self._work(_EXAMINE, found.hear_of_samples, math.inf)
            if found.examined.issuperset(found.offered):
                return

    def run(self) -> str:
        """Returns why it stopped early, if it did."""
        stopped = ""
        try:
            self.run_script()
        except (_OutOfTime, KeyboardInterrupt) as stop:
            stopped = "its time was up" if isinstance(stop, _OutOfTime) else "it was interrupted"
            self.found.ending = messages.Report(Outcome.SKIPPED, "triage stopped it")
            self.slot.close()
        try:
            self.examine()
        except KeyboardInterrupt:
            stopped = "it was interrupted"
        return stopped


def _check_script(script: Path) -> None:
    try:
        script.read_bytes()
    except OSError as error:
        raise TorchgraftError(f"{script}: the script cannot be read: {error.strerror}.") from error


def _slot_spec(options: TriageOptions, context: Context, empty: Path) -> SlotSpec:
    workspace = context.workspace
    config = workspace.config if workspace else Config()
    profile = choose_profile(workspace, options.backend)
    if profile.device_type == "cpu":
        raise TorchgraftError("Triage compares a device with the CPU. Pass another --backend.")
    return SlotSpec(
        python=choose_target(workspace, options.release, options.python).python,
        tree=empty,
        profile=profile,
        simulation=Simulation(options.devices, options.chip, options.faults),
        timeout=options.timeout or config.timeout,
        memory_bytes=None,
        preload=("torch",) if profile.fork_safe or profile.fork_before_start else (),
        compares_ops=True,
    )


def triage_script(script: Path, options: TriageOptions, context: Context) -> Triage:
    """Writes `triage.json`, the script's output, and a script and a bug report for each cause."""
    start = time.monotonic()
    _check_script(script)
    folder = (options.out or context.folder / "build" / TRIAGE_FOLDER / script.stem).absolute()
    with (
        tempfile.TemporaryDirectory() as temporary,
        context.listener.working("preparing the interpreter") as show,
    ):
        samples, output = Path(temporary), folder / _OUTPUT_NAME
        command = [str(script.absolute()), *options.arguments]
        settings = messages.ScriptSettings(
            command, str(Path.cwd()), str(output), temporary, options.examine_all
        )
        spec = replace(_slot_spec(options, context, samples), script=settings)
        with locked(folder / "shard "), closing(LocalSlot(spec)) as slot:
            folder.mkdir(parents=True, exist_ok=True)
            device = slot.start()
            steps = _Steps(slot, samples, time.monotonic() + (options.seconds or math.inf), show)
            stopped, found = steps.run(), steps.found
            progress = found.progress
            triage = Triage(
                run=script.name,
                causes=found.causes(command[0], spec.profile.device_type),
                seconds=round(time.monotonic() - start, 3),
                backend=spec.profile.name,
                simulated=device.simulated,
                incomplete=stopped,
                warnings=found.warnings(),
                script=ScriptRun(
                    command[0], found.ending_words(), progress.calls, progress.compared, output
                ),
            )
            setting = Setting(
                spec.profile.name,
                device.simulated,
                device.name,
                device.torch,
                device_type=device.device_type,
                vendor=device.vendor,
            )
            return write_triage(triage, setting, folder, options.lang)
