"""The messages between the tool and its workers. Both sides import them from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .encoding import Message

# In `Settings.watch`, this asks how many assertions are executed. `Report.called` has the number.
ASSERTIONS = "assertions"
# For the names of an API, `Report.called` is the first of these that holds for some call, or "".
ON_DEVICE, ON_CPU = "on the device", "on the CPU"
OFF_DEVICE = (
    "off the device"  # it takes no tensor, but it returns one on the CPU, or is told the CPU
)
NO_TENSOR = "with no tensor"
CALLED = "called"  # with arguments that could not be seen
UNSEEN = "?"  # a call would leave no trace, as that of a type written in C
PLACES = (ON_DEVICE, ON_CPU, OFF_DEVICE, NO_TENSOR, CALLED)
# A report's details start so if the test itself passed.
IN_TEAR_DOWN = "In tear-down:"

# Every process of the target finds its `Backend` in this variable.
BACKEND_VARIABLE = "TORCHGRAFT_BACKEND_SETTINGS"

# The job, and its one test, that runs a script under triage. Any other job examines its samples.
RUN_SCRIPT = "script"
# The trigger of a fault for which no passing input was found.
ANY_INPUT = "any input that was tried"
SOME_INPUTS = "some inputs, of which it is not known what they share"
# The steps of a cell of a matrix, beside the families of its variants.
SAMPLES, EXAMINING, SCRIPTING, EXPLAINING = "samples", "examining", "scripting", "explaining"

# An op and the kind of its fault. With no op, the device lacks a dtype.
BlameKey = tuple[str | None, str]


@dataclass
class Wording(Message):
    """Patterns for a vendor's errors and warnings."""

    refusals: Sequence[str]
    fallbacks: Sequence[str]
    dtype_word: str
    dtypes_meant: Mapping[str, Sequence[str]]


@dataclass
class Backend(Message):
    """What a profile says of how to drive its device. `backends.driving` explains the fields."""

    device_type: str
    package: str = ""
    start: str = ""
    wait: str = ""
    chip_name: str = ""
    fallbacks: str = ""
    forget_fallbacks: str = ""
    reduced_precision: Sequence[str] = ()
    default_variables: Mapping[str, str] = field(default_factory=dict)
    unset_variables: Sequence[str] = ()
    test_base: str = ""


@dataclass
class FoundDevice(Message):
    """What `init` finds in an interpreter."""

    backend: Backend
    count: int = 0
    collectives: str = ""
    compiles: bool = False  # each new shape
    problem: str = ""


@dataclass
class CellSettings(Message):
    backward: bool
    samples: int | None
    effort: int


@dataclass
class ScriptSettings(Message):
    command: Sequence[str]  # the script's whole path, and its arguments
    folder: str  # in which it runs
    output: str  # the file for what it prints
    samples: str  # a folder for the calls that are examined afterwards
    every_call: bool


@dataclass
class Settings(Message):
    """What holds for all workers of one host process."""

    tree: str
    device_type: str
    backend: Backend
    fork_safe: bool
    timeout: float
    keyword: str
    hw_classification: Sequence[str]
    preload: Sequence[str]
    watch: Sequence[str]
    wording: Wording
    matrix: CellSettings | None  # with these, jobs are dtypes and not files
    recorder: str  # the paths of the native libraries, where they are wanted
    interceptor: str
    script: ScriptSettings | None = None  # with these, jobs are the steps of its triage
    notes: int = -1  # the descriptor of the recorder's file, which the host process opens


@dataclass(frozen=True, eq=False)
class LimitScope(Message):
    """The calls that a limit covers. An empty field covers all."""

    name: str
    kind: str
    ops: Sequence[str]
    dtypes: Sequence[str]
    rank_above: int | None
    contiguous: bool | None
    memory_formats: Sequence[str]
    layouts: Sequence[str]
    when: Sequence[str]
    rtol: float
    atol: float


@dataclass
class OpFallbacks(Message):
    """The dtypes in which an op that has warned of a fallback runs on the device, or does not."""

    native: list[str] = field(default_factory=list)
    falling: list[list[str]] = field(default_factory=list)  # at least one of each group falls back


@dataclass
class Order(Message):
    """Asks the host process for a worker. Unless it is a `Job`, that describes the `Device`."""

    probes: bool  # False if a fault that the simulator was asked for fails every probe


@dataclass
class Job(Order):
    """Asks for a worker that runs one file."""

    path: str
    fresh: bool  # in a new interpreter
    variables: dict[str, str]
    needs_import: bool
    fallbacks: dict[str, OpFallbacks]
    limits: list[LimitScope]
    proven_crashes: list[str]  # each as `tril float32`
    hides_ops: bool = False


@dataclass
class TriagePlan(Message):
    """Asks a worker to find the ops that make a test fail."""

    crashed: list[str]  # the ops that were running when this test killed a worker
    known: Sequence[BlameKey]  # the causes that already have a script
    likely: Sequence[BlameKey] = ()  # proven in other tests, and tried first
    any_difference: bool = False  # an op that differs is blamed even if the test still fails
    causes: Sequence["OpFault"] = ()  # as `known`, but only for calls that have their traits
    cell: "CellPlan | None" = None


@dataclass
class Batch(Message):
    """The next tests. An empty batch is the last."""

    names: list[str]
    plans: dict[str, TriagePlan] = field(default_factory=dict)
    enough: bool = False  # the worker drops the tests that it still holds


class Event(Message):
    """What a worker or its host process tells the tool."""


@dataclass
class Device(Event):
    device_type: str = ""  # empty if the backend did not even start
    count: int = 0
    name: str = ""
    torch: str = ""
    vendor: str = ""  # its package's name and version
    needs_import: bool = False  # `import torch` does not start the backend
    simulated: bool = False
    problem: str = ""  # found by the probe
    import_seconds: float = 0.0  # for the profile's import and calls
    start_seconds: float = 0.0  # for the first probe, in which a lazy backend starts
    op_seconds: float = 0.0  # for a small op with a new shape
    recorder_problem: str = ""
    hides_ops: bool = False  # from the recorder


@dataclass
class Evidence(Message):
    """A script that was seen to fail, and what it showed."""

    script: str
    expected: str
    got: str
    call: str = ""
    needs_strides: bool = False  # the same call is right if its inputs are contiguous
    trigger: str = ""  # what the call needs in order to fail, in words; empty if that is not known
    traits: Sequence[str] = ()  # the same, as phrases that a limit can state


@dataclass
class Site(Message):
    """Where a script called an op."""

    path: str
    line: int
    module: str
    step: int  # of its optimizers
    backward_at: str  # for an op of the backward pass, the file and line that started that


@dataclass
class OpFault(Message):
    op: str | None
    kind: str
    dtypes: list[str]
    reproduction: Evidence | None = None
    flaw: str = ""  # a special case of its kind: input, memory, not_raised or other_error
    site: Site | None = None
    trigger: str = ""  # if it has no reproduction
    traits: Sequence[str] = ()  # those of its script, which may be an earlier fault's
    is_rare: bool = False  # most calls of the op pass, and no trait tells them from this one


@dataclass
class ScriptProgress(Event):
    """What a script has done on the device so far."""

    calls: int = 0
    compared: int = 0
    samples: int = 0
    departures: dict[str, int] = field(default_factory=dict)  # by op, the calls that differed
    gaps: dict[str, str] = field(default_factory=dict)  # by op, why it could not be compared


@dataclass
class Finding(Event):
    """What triage has found in one test so far."""

    name: str = ""
    blames: list[OpFault] = field(default_factory=list)
    suspects: list[OpFault] = field(default_factory=list)  # they differ, but are not the cause
    likely: Sequence[BlameKey] = ()  # those of the plan with which on the CPU the test passes
    passes: bool = False
    mixes_devices: bool = False
    is_random: bool = False
    may_differ: bool = False  # two sound devices need not agree on it
    needed_on_cpu: Sequence[str] = ()  # it passes with these there, though no call was caught
    ops_agree: bool = False  # it fails in the same way when every op gives the CPU's results
    errors: Sequence[str] = ()  # triage's own
    device_failed: str = ""
    last_op: str = ""  # the one that was running when the device failed


@dataclass
class CellReport(Message):
    """Its fields are those of the tool's `Cell`."""

    status: str
    tried: int = 0
    failed: int = 0
    left_out: int = 0
    message: str = ""
    sample: str = ""
    trigger: str = ""
    in_backward: bool = False
    blames: Sequence[OpFault] = ()
    overloads: Sequence[str] = ()
    not_called: Sequence[str] = ()
    error: str = ""


@dataclass
class Report(Event):
    """How one test ended. Only a failure has details."""

    outcome: str
    message: str = ""
    details: str = ""
    name: str = ""
    seconds: float = 0.0
    output: str = ""
    used_device: bool | None = None
    in_subprocess: bool = False
    peak_bytes: int = 0
    called: str = ""
    ops: str | None = None  # a line for each kind of call, if they were recorded
    in_op: str = ""  # the line of the one that raised, or in which the worker died
    fell_back: Sequence[str] = ()
    warned: dict[str, str] = field(default_factory=dict)  # by op, the warning of its fallback
    may_fall_back: bool = False  # only a new process could tell
    limits: Sequence[str] = ()  # those that excuse it
    spared_by: Sequence[str] = ()  # those whose ops ran on the CPU, as they crash
    proven_crashes: Sequence[str] = ()
    probes: bool = False  # `Probed` follows
    probe_problem: str = ""  # what that probe found
    device_failed: str = ""  # the same, within a cell of a matrix
    last: bool = False  # its process cannot run another test
    cell: CellReport | None = None


class FileReport(Report):
    """The file as a whole was skipped, or failed outside any test."""


@dataclass
class Forked(Event):
    pid: int


@dataclass
class Collected(Event):
    names: list[str]
    deselected: list[str] = field(default_factory=list)  # by `-k` and the like


class WantsBatch(Event):
    """The worker waits for a `Batch`."""


@dataclass
class Started(Event):
    """The next step may take as long as a test. If the worker dies in it, `standing` holds."""

    name: str
    standing: Report | None


@dataclass
class Trying(Event):
    """A cell of a matrix begins a step, which may take as long as a test."""

    step: str  # a family of inputs, or what is done with those that failed
    number: int | None = None  # of the input that goes to the device; None while the CPU works
    tried: int = 0  # inputs before it
    name: str = ""


@dataclass
class CellPlan(Message):
    """What the deaths of earlier workers have shown of a cell."""

    left_out: list[str] = field(default_factory=list)  # the steps in which one died
    fatal: Trying | None = None  # the input that killed one on the device
    died_in: list[str] = field(default_factory=list)  # the ops that ran then


class Withdrawn(Event):
    """The test that was started is to run in a new process."""


@dataclass
class FallbacksFound(Event):
    known: dict[str, OpFallbacks]


class Probing(Event):
    """A step begins in which a device may start, or compile its first kernels."""


@dataclass
class Probed(Event):
    problem: str


@dataclass
class BadArguments(Event):
    """pytest refuses its arguments, as it will for every file."""

    message: str


class Done(Event):
    """The worker has nothing more to say."""


@dataclass
class Exited(Event):
    """The worker has ended, with all that it started. `ops` and `in_op` are as in a `Report`."""

    status: int
    ops: str | None = None
    in_op: str = ""
