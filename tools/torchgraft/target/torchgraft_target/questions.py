"""What the `api` verbs ask the target, and its answers. Both sides import them from here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .encoding import Message

# The ways in which an API is gutted, to see whether its suite notices.
NO_EFFECT, CONSTANT, INPUT = "no effect", "a constant", "the input returned"
OPPOSITE, NO_ERROR = "the opposite answer", "no error"

Answer = TypeVar("Answer")


@dataclass
class Question(Message, Generic[Answer]):
    api: str


@dataclass
class ApiFacts(Message):
    near: list[str] | None = None  # if the API is absent, the names that stand where it would
    imports: Sequence[str] = ()  # the modules that reach it
    may_compute: bool = False
    is_plain_code: bool = False  # a Python function that is no op, so its code can guide a search
    is_module: bool = False
    family: str = ""
    keys: Sequence[str] = ()  # of a config, two settings
    reason: str = ""  # why no inputs were found
    source: str = ""  # where they were found
    calls: Sequence[str] = ()
    op_entries: str = ""
    module_entry: str = ""
    main_dtype: str = "float32"
    cpu_arguments: Sequence[int] = ()
    is_factory: bool = False
    is_random: bool = False
    is_shallow: bool = False  # it runs no kernel


@dataclass
class LookUp(Question[ApiFacts]):
    """Asks whether the API is there, once `imports` are imported. It tries no call."""

    imports: Sequence[str]


@dataclass
class FindInputs(Question[ApiFacts]):
    """Asks for the API's family and, with `infer`, for inputs beside its spec's `calls`."""

    infer: bool
    calls: Sequence[str]


@dataclass
class CheckCalls(Question[str]):
    """Asks what is wrong with the first of a spec's calls that works in none of the dtypes."""

    is_vendors: bool
    reference: str
    calls: Sequence[str]
    dtypes: Sequence[str]


@dataclass
class Grade(Message):
    """Of each branch, mutant and ignored argument of an API, whether a suite notices it."""

    branches: dict[str, bool] = field(default_factory=dict)
    mutants: dict[str, bool] = field(default_factory=dict)
    arguments: dict[str, bool] = field(default_factory=dict)

    def missed(self) -> dict[str, list[str]]:
        return {kind: [k for k, v in found.items() if not v] for kind, found in vars(self).items()}

    def counts(self) -> dict[str, dict[str, int]]:
        return {k: {"reached": sum(v.values()), "total": len(v)} for k, v in vars(self).items()}

    def as_json(self) -> dict[str, Any]:
        return {**self.counts(), "missed": self.missed()}


@dataclass
class Proof(Message):
    failures: dict[str, str] = field(default_factory=dict)  # by test, why it fails on the CPU
    noticed: dict[str, bool] = field(default_factory=dict)  # by way of gutting
    grade: Grade = field(default_factory=Grade)
    reason: str = ""  # why the suite could not be tried


@dataclass
class ProveSuite(Question[Proof]):
    """Asks which tests of a suite hold on the CPU, and whether they can fail at all."""

    suite: str
    raises: bool = False  # the API has errors of its own
    folder: str = ""  # of a person's file, whose neighbours it may import


@dataclass
class Case(Message):
    """A case of a spec, with each value as source."""

    name: str
    setup: list[str]
    call: str
    returns: str = ""
    expect: dict[str, str] = field(default_factory=dict)
    raises: str = ""
    message: str = ""
    only_on_device: bool = False


@dataclass(frozen=True)
class WrittenTest(Message):
    name: str
    setup: Sequence[str]
    body: Sequence[str]
    covers: str  # the kind of behaviour
    origin: str = "signature"
    needs_accelerator: bool = False

    @property
    def uses_device(self) -> bool:
        return any("device_type" in each for each in (*self.setup, *self.body))


@dataclass
class Behaviour(Message):
    tests: Sequence[WrittenTest] = ()
    reason: str = ""  # why there are none
    modules: dict[str, str] = field(default_factory=dict)  # of each dotted name in the tests
    raises: bool = False
    # Some calls that were found, each as its set-up and its expression, for a spec to start from.
    calls: list[tuple[list[str], str]] = field(default_factory=list)


@dataclass
class LearnBehaviour(Question[Behaviour]):
    """Asks for tests of a spec's calls and cases and, with `infer`, of calls that can be found."""

    calls: Sequence[str]
    cases: Sequence[Case]
    infer: bool
    upstream: str  # a release's folder, if some of its tests call the API
    upstream_tests: dict[str, list[str]]  # by file


@dataclass
class ReplayVerdict(Message):
    refusal: str = ""  # why the call cannot be replayed
    tensors: list[dict[str, Any]] = field(default_factory=list)  # as `--format json` shows them
    raised: str | None = None
    op: str | None = None  # the one that raised, if it is known
    start: str = ""  # the lines that a script needs for this backend, after `import torch`


@dataclass
class ReplayCall(Question[ReplayVerdict]):
    """Asks to compare a captured call on a device with the CPU."""

    file: str
    limits: dict[str, Any]  # the keywords of `judged`
    inputs_to: str  # where the inputs are saved, if anywhere
