"""`api replay`: a captured call on the device, against the CPU at higher precision."""

import json
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.apis.specs import checked_name
from torchgraft.backends.profile import Profile
from torchgraft.defaults import DEFAULT_THRESHOLD
from torchgraft.errors import TorchgraftError
from torchgraft.simulator.launch import Simulation, backend_variables, with_python_path
from torchgraft.upstream.target import TARGET_CODE, Target, ask
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.limits import LARGEST_CAPTURE, size_problem

_SCRIPT = """
import json, sys
from torchgraft_target.apis.replay.request import answer
print("\\n" + json.dumps(answer(json.loads(sys.argv[1]))))
"""
_TEST = """

class TestReplay(TestCase):
    def test_captured_call(self):
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device_type = getattr(accelerator, "type", "cpu")
        capture = torch.load(Path(__file__).with_suffix(".pt"), weights_only=True)
        function = prepared(pkgutil.resolve_name({api}), capture)
        reference = references(function, capture)
        actual = evaluate(function, capture, device_type, higher=False)
        rows = judge(actual, reference, device_type, {limits})
        self.assertEqual([row for row in rows if not row["passed"]], [])


if __name__ == "__main__":
    run_tests()
"""


@dataclass(frozen=True)
class Limits:
    """An element is off beyond `diff_thd`, and a tensor if more than `pct_thd` of them are."""

    diff_thd: float = DEFAULT_THRESHOLD
    pct_thd: float = DEFAULT_THRESHOLD
    strict: bool = False  # no allowance for the CPU's own error at the captured dtype


@dataclass(frozen=True)
class Replayed:
    tensors: list[dict[str, Any]] = field(default_factory=list)
    raised: str | None = None
    op: str | None = None  # the one that raised, if it is known

    @property
    def passed(self) -> bool:
        return not self.raised and all(tensor["passed"] for tensor in self.tensors)


def _regression_test(api: str, limits: Limits) -> str:
    comparing = (TARGET_CODE / "torchgraft_target/apis/replay/comparing.py").read_text(
        encoding="utf-8"
    )
    code = comparing[comparing.index("import copy") :]
    code = code.replace("import copy\n", "import copy\nimport pkgutil\n")
    code = code.replace("from typing", "from pathlib import Path\nfrom typing")
    helpers = "from torch.testing._internal.common_utils import TestCase, run_tests\n"
    code = code.replace("import torch\n", f"import torch\n{helpers}")
    given = ", ".join(f"{name}={value!r}" for name, value in asdict(limits).items())
    title = f'"""A captured call of {api}, against the CPU at higher precision."""\n\n'
    return title + code + _TEST.format(api=json.dumps(api), limits=given)


def replay(
    file: Path,
    api: str,
    target: Target,
    profile: Profile,
    limits: Limits | None = None,
    simulation: Simulation | None = None,
    emit: Path | None = None,
) -> Replayed:
    """`emit` is a new test file. Its inputs go beside it, under the same name with `.pt`."""
    limits = limits or Limits()
    if not file.is_file():
        raise TorchgraftError(f"{file}: no such file.")
    if problem := size_problem(file, LARGEST_CAPTURE):
        raise TorchgraftError(f"{file}: {problem}.")
    if not (0 <= limits.diff_thd < float("inf") and 0 <= limits.pct_thd <= 1):
        raise TorchgraftError("--diff-thd must be 0 or more, and --pct-thd a share from 0 to 1.")
    if emit and emit.suffix != ".py":
        raise TorchgraftError(f"--emit {emit}: name a Python file, as in test_case.py.")
    for path in (emit, emit.with_suffix(".pt")) if emit else ():
        if path.exists():
            raise TorchgraftError(f"{path} exists already. Move it away, or --emit another name.")
    variables = with_python_path(backend_variables(target, profile, simulation), [TARGET_CODE])
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.pt")
        request = {
            "file": str(file.absolute()),
            "api": checked_name(api),
            "device": profile.device_type,
            "limits": asdict(limits),
            "inputs_to": emit and str(inputs),
        }
        answer = ask(target.python, _SCRIPT, json.dumps(request), env=variables)
        if "refusal" in answer:
            raise TorchgraftError(f"{file}: {answer['refusal']}.")
        if emit:
            write_file(emit.with_suffix(".pt"), inputs.read_bytes())
            write_file(emit, _regression_test(api, limits))
    return Replayed(**answer)
