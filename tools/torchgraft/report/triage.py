"""What triage found, and `triage.json`."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from torchgraft.target.torchgraft_target.messages import ANY_INPUT
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.records import FileFormat, Text, plain, read_json

TRIAGE_FORMAT = FileFormat("triage")
TRIAGE_FOLDER = "triage"  # in a results folder
TRIAGE_NAME = "triage.json"


class CauseKind(StrEnum):
    VALUES = "values"
    GRADIENT = "gradient"
    DTYPE = "dtype"
    DEVICE = "device"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"
    TEST = "test"
    UNKNOWN = "unknown"


class NoBlame(StrEnum):
    """Why no op is blamed for a failure."""

    MIXES_DEVICES = "mixes_devices"
    FAILS_ON_CPU = "fails_on_cpu"
    PASSES_NOW = "passes_now"
    UNPROVEN = "unproven"
    NO_DIFFERENCE = "no_difference"
    NOT_EXAMINABLE = "not_examinable"
    SIMULATOR_LIMIT = "simulator_limit"
    NOT_EXAMINED = "not_examined"
    FELL_BACK = "fell_back"
    UNSTEADY = "unsteady"
    SLOW = "slow"
    NEEDS_CUDA = "needs_cuda"
    COMPILER = "compiler"
    DEVICE_REFUSED = "device_refused"
    MISSING_FEATURE = "missing_feature"
    OUTSIDE_KERNELS = "outside_kernels"
    PASSES_WITH_CPU_OPS = "passes_with_cpu_ops"
    NOT_COMPARED = "not_compared"
    DEVICE_FAILED = "device_failed"
    # These are said only of a script.
    SCRIPT_FAILS = "script_fails"
    NO_DEVICE_USE = "no_device_use"
    NOT_REPEATED = "not_repeated"

    @property
    def kind(self) -> CauseKind:
        return _KINDS.get(self, CauseKind.UNKNOWN)


_KINDS = {
    NoBlame.MIXES_DEVICES: CauseKind.TEST,
    NoBlame.FAILS_ON_CPU: CauseKind.TEST,
    NoBlame.UNSTEADY: CauseKind.TEST,
    NoBlame.SLOW: CauseKind.TEST,
    NoBlame.NEEDS_CUDA: CauseKind.TEST,
    NoBlame.COMPILER: CauseKind.UNSUPPORTED,
    NoBlame.DEVICE_REFUSED: CauseKind.UNSUPPORTED,
    NoBlame.MISSING_FEATURE: CauseKind.UNSUPPORTED,
    NoBlame.OUTSIDE_KERNELS: CauseKind.UNSUPPORTED,
}
_FAULTS = {
    CauseKind.VALUES: "gives wrong values",
    CauseKind.GRADIENT: "gives a wrong gradient",
    CauseKind.DTYPE: "gives a result of the wrong dtype",
    CauseKind.DEVICE: "leaves its result on the CPU",
    CauseKind.UNSUPPORTED: "raises an error that the CPU does not",
    CauseKind.CRASH: "crashes or hangs",
}
_FLAWS = {
    "input": "changes an input that it must only read",
    "memory": "writes outside its output",
    "not_raised": "gives a result where the CPU raises an error",
    "other_error": "refuses a wrong call in other words than the CPU",
}
_REASONS = {
    NoBlame.MIXES_DEVICES: "the test mixes tensors of different devices",
    NoBlame.FAILS_ON_CPU: "the test fails without the device too",
    NoBlame.PASSES_NOW: "the test passed when it was run again",
    NoBlame.UNPROVEN: "the test still fails with the suspect ops on the CPU",
    NoBlame.NO_DIFFERENCE: "no op was seen to differ from the CPU",
    NoBlame.NOT_EXAMINABLE: "the test could not be run with its ops compared",
    NoBlame.SIMULATOR_LIMIT: "the test met a limit of the simulator",
    NoBlame.NOT_EXAMINED: "triage stopped before it came to the test",
    NoBlame.FELL_BACK: "the test passes, but ops of it fall back to the CPU",
    NoBlame.UNSTEADY: "the test does not use the device, and passed when it was run again",
    NoBlame.SLOW: "the test passes with a longer --timeout",
    NoBlame.NEEDS_CUDA: "the test, or code that it calls, asks for CUDA",
    NoBlame.COMPILER: "torch.compile raises an error for this device",
    NoBlame.DEVICE_REFUSED: "code outside the kernels does not accept this kind of device",
    NoBlame.MISSING_FEATURE: "the test needs a function or a module that is missing",
    NoBlame.OUTSIDE_KERNELS: "the test passes on the CPU, and fails before any op reaches the device",
    NoBlame.PASSES_WITH_CPU_OPS: "the test passes with some ops on the CPU, though no call was caught",
    NoBlame.NOT_COMPARED: "an error kept some ops from being compared with the CPU",
    NoBlame.DEVICE_FAILED: "the device fails during the test, and every later op with it",
    NoBlame.SCRIPT_FAILS: "the script does not come to its end, and no op was seen to cause that",
    NoBlame.NO_DEVICE_USE: "the script sent no op to the device, so nothing was compared",
    NoBlame.NOT_REPEATED: "an op went wrong in the script, but not when the call was made again",
}


def file_stem(*words: str) -> str:
    """Joins words to a file name with hyphens, so that a script is never imported as a module."""
    return "".join(each if each.isalnum() or each in "_-" else "_" for each in "-".join(words))


def fault_text(kind: CauseKind) -> str:
    """Returns the words for a fault of an op, such as "gives wrong values"."""
    return _FAULTS[kind]


@dataclass(frozen=True)
class Reproduction:
    """A script that was seen to fail, and what it showed."""

    script: Text
    call: str = ""
    expected: str = ""
    got: str = ""
    needs_strides: bool = False  # the same call is right if its inputs are contiguous
    trigger: str = ""  # what the call needs in order to fail, in words; empty if that is not known
    traits: tuple[str, ...] = ()  # the same, as phrases that a limit can state


# An op and what is wrong with it. With no op, the device lacks a dtype.
CauseKey = tuple[str | None, CauseKind]


@dataclass(frozen=True)
class BlamedOp:
    op: str | None
    kind: CauseKind = CauseKind.UNKNOWN
    dtypes: tuple[str, ...] = ()
    reproduction: Reproduction | None = None
    flaw: str = ""  # a special case of its kind: a key of `_FLAWS`
    traits: tuple[str, ...] = ()  # those of its script, which may be stored elsewhere
    is_rare: bool = False  # most calls of the op pass, and no trait tells them from this one

    @property
    def key(self) -> CauseKey:
        return self.op, self.kind

    @property
    def summary(self) -> str:
        dtypes = ", ".join(self.dtypes)
        if not self.op:
            return f"the device has no {dtypes}"
        fault, shown = _FLAWS.get(self.flaw) or _FAULTS[self.kind], self.reproduction
        summary = f"{self.op} {fault}" + (f", in {dtypes}" if dtypes else "")
        if shown and shown.trigger not in ("", ANY_INPUT):
            summary += f", when {shown.trigger}"
        elif self.traits:
            summary += f", when {', and '.join(self.traits)}"
        elif self.is_rare:
            summary += ", for some inputs"
        elif shown and shown.needs_strides:
            summary += ", for inputs that are not contiguous"
        return summary

    @property
    def script(self) -> str:
        """The text of the script that reproduces the fault, or "" if there is none."""
        if not self.reproduction:
            return ""
        about = "# This fails while the fault is there, and exits with 0 once it is fixed."
        return f"# {' '.join(self.summary.splitlines())}.\n{about}\n{self.reproduction.script}"


@dataclass(frozen=True)
class RootCause:
    """A fault and the tests that it blocks. A test that needs two fixes is listed under both."""

    kind: CauseKind = CauseKind.UNKNOWN
    op: str | None = None  # None also if the device lacks the dtypes altogether
    dtypes: tuple[str, ...] = ()
    tests: list[str] = field(default_factory=list)
    examined: int = 0  # in how many of the tests the ops were compared with the CPU
    unblocks: int = 0  # how many of the tests have no other cause
    reason: NoBlame | None = None
    suspects: tuple[str, ...] = ()  # ops that differed from the CPU, or in which it died
    reproduction: Reproduction | None = None
    repro: Path | None = None
    bug_report: Path | None = None
    flaw: str = ""
    trigger: str = ""
    traits: tuple[str, ...] = ()
    # These are of a script: where the op first differed, and how often it did.
    path: str = ""
    line: int = 0
    module: str = ""
    step: int = 0
    backward_at: str = ""  # for an op of the backward pass, the file and line that started that
    calls: int = 0

    @classmethod
    def of(cls, blame: BlamedOp) -> "RootCause":
        cause = cls(blame.kind, blame.op, blame.dtypes, reproduction=blame.reproduction)
        return replace(cause, flaw=blame.flaw, traits=blame.traits)

    @property
    def summary(self) -> str:
        if self.reason:
            suspects = f" (suspects: {', '.join(self.suspects)})" if self.suspects else ""
            words = _REASONS[self.reason]
            return (words if self.tests else words.replace("the test", "the script")) + suspects
        return self.blame.summary

    @property
    def blame(self) -> BlamedOp:
        """The op at fault. It is meaningful only if the cause has no `reason`."""
        return BlamedOp(self.op, self.kind, self.dtypes, self.reproduction, self.flaw, self.traits)


@dataclass(frozen=True)
class ScriptRun:
    """How a script ran under triage."""

    path: str
    ending: str = ""  # why it did not come to its end, if it did not
    calls: int = 0  # of ops on the device
    compared: int = 0
    output: Path | None = None  # has what it printed


@dataclass(frozen=True)
class Triage:
    run: Text  # the fingerprint of the run that it is about
    causes: list[RootCause] = field(default_factory=list)  # most tests first
    failures: int = 0
    examined: int = 0
    seconds: float = 0.0
    backend: str = ""
    simulated: bool = False
    shard: str = ""
    incomplete: str = ""  # why some failures were not examined
    warnings: tuple[str, ...] = ()
    results: str = ""  # where that run is
    script: ScriptRun | None = None  # in place of a run
    stored: Path | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        return not (self.causes or self.incomplete)

    @property
    def explained(self) -> set[str]:
        """The tests for which the device is blamed."""
        return {test for cause in self.causes if not cause.reason for test in cause.tests}

    def as_json(self) -> dict[str, Any]:
        causes = [plain(cause) | {"summary": cause.summary} for cause in self.causes]
        return {
            "version": TRIAGE_FORMAT.version,
            **vars(self),
            "ok": self.ok,
            "causes": causes,
            "script": plain(self.script),
        }


def run_fingerprint(failures: Iterable[tuple[str, float]]) -> str:
    """Identifies a run by each failure's id and duration, which no second run repeats."""
    return hashlib.sha256(ascii(sorted(failures)).encode()).hexdigest()[:16]


def read_triage(path: Path) -> Triage:
    return replace(read_json(path, Triage, TRIAGE_FORMAT, LARGEST_RESULTS), stored=path)
