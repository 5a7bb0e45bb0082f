"""`api replay`: runs a captured call on the device, and compares it with the CPU at higher precision."""

import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.apis.pruning import formatted
from torchgraft.apis.specs import checked_name
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.simulator.launch import (
    Simulation,
    backend_variables,
    is_simulated,
    with_python_path,
)
from torchgraft.target.torchgraft_target.encoding import decode, encode
from torchgraft.target.torchgraft_target.questions import ReplayCall, ReplayVerdict
from torchgraft.upstream.target import TARGET_CODE, ask
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.context import Context
from torchgraft.workspace.limits import LARGEST_CAPTURE, size_problem

_SCRIPT = "from torchgraft_target.apis.replay.request import main; main()"
_TEST = '''"""A captured call of {name}, against the CPU at higher precision."""

import pkgutil
from pathlib import Path

import torch
from torch.testing._internal.common_utils import TestCase, run_tests
from torchgraft_target.apis.replay.comparing import judged, on_device, prepared, reference_of

device_type = getattr(torch.accelerator.current_accelerator(check_available=True), "type", "cpu")
{start}

class TestReplay(TestCase):
    def test_captured_call(self):
        capture = torch.load(Path(__file__).with_suffix(".pt"), weights_only=True)
        function = prepared(pkgutil.resolve_name("{name}"), capture)
        reference = reference_of(function, capture)
        actual = on_device(function, capture, device_type)
        rows = judged(actual, reference, device_type, {limits})
        self.assertEqual([row for row in rows if not row["passed"]], [])


if __name__ == "__main__":
    run_tests()
'''


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    file: Annotated[Path, Argument("A pickle or a torch.save file.", "FILE")]
    api: Annotated[str, Flag("What was called, as in torch.nn.LSTM.", "NAME")]
    diff_thd: Annotated[
        float | None,
        Flag(
            "An element is off if |a - b| > X * max(1, |b|).",
            "X",
            may_be_zero=True,
            most=sys.float_info.max,
        ),
    ] = None
    pct_thd: Annotated[
        float | None,
        Flag(
            "A tensor is off if a larger share of its elements is.", "X", may_be_zero=True, most=1
        ),
    ] = None
    strict: Annotated[bool, Flag("Judge by those two thresholds alone.")] = False
    emit: Annotated[Path | None, Flag("Write a regression test, and its inputs.", "FILE")] = None
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    faults: flags.Faults = ()
    chip: flags.Chip = None

    @property
    def limits(self) -> dict[str, float | None]:
        return {"diff_thd": self.diff_thd, "pct_thd": self.pct_thd, "strict": self.strict}


@dataclass(frozen=True)
class ApiReplay:
    """What `api replay` found. `tensors` has the verdict on each output and gradient."""

    api: str
    torch: str
    backend: str
    simulated: bool
    tensors: list[dict[str, Any]] = field(default_factory=list)
    raised: str | None = None
    op: str | None = None  # the one that raised, if it is known

    @property
    def ok(self) -> bool:
        return not self.raised and all(tensor["passed"] for tensor in self.tensors)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.ok, **vars(self)}


def _check_files(file: Path, emit: Path | None) -> None:
    """Refuses a capture that cannot be read, and a test that would replace a file."""
    if not file.is_file():
        raise TorchgraftError(f"{file}: no such file.")
    if problem := size_problem(file, LARGEST_CAPTURE):
        raise TorchgraftError(f"{file}: {problem}.")
    if emit and emit.suffix != ".py":
        raise TorchgraftError(f"--emit {emit}: name a Python file, as in test_case.py.")
    for path in (emit, emit.with_suffix(".pt")) if emit else ():
        if path.exists():
            raise TorchgraftError(f"{path} exists already. Move it away, or --emit another name.")


def replay(options: ReplayOptions, context: Context) -> ApiReplay:
    file, api, emit, limits = options.file, options.api, options.emit, options.limits
    _check_files(file, emit)
    with context.listener.working("replaying the call"), tempfile.TemporaryDirectory() as folder:
        target = choose_target(context.workspace, options.release, options.python)
        profile = choose_profile(context.workspace, options.backend)
        simulation = Simulation(chip=options.chip, faults=options.faults)
        variables = with_python_path(backend_variables(target, profile, simulation), [TARGET_CODE])
        inputs = Path(folder, "inputs.pt")
        capture, saved = str(file.absolute()), str(inputs) if emit else ""
        request = ReplayCall(checked_name(api), capture, limits, saved)
        told = ask(target.python, _SCRIPT, encode(request), env=variables)
        answer: ReplayVerdict = decode(told["answer"])
        if answer.refusal:
            raise TorchgraftError(f"{file}: {answer.refusal}.")
        if emit:
            write_file(emit.with_suffix(".pt"), inputs.read_bytes())
            given = ", ".join(f"{name}={value!r}" for name, value in limits.items())
            write_file(emit, formatted(_TEST.format(name=api, start=answer.start, limits=given)))
    setting = target.torch_version, profile.name, is_simulated(target, profile)
    return ApiReplay(api, *setting, answer.tensors, answer.raised, answer.op)
