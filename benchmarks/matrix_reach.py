"""For `limits_faults.py`: prints the cells in which upstream's samples make one of some faults fire.

It asks the simulator, which the matrix never does. Run it with no fault in:
torchgraft exec -- benchmarks/matrix_reach.py DTYPE,DTYPE FAULT...
"""

import faulthandler
import os
import sys
import warnings
from itertools import chain
from typing import Any

import torch
import torch._dynamo  # or each child would import it, and all that it needs, again
from torch.testing._internal.common_methods_invocations import op_db
from torchgraft_sim.faults import Fault
from torchgraft_target.device import Device
from torchgraft_target.matrix.checking import Check
from torchgraft_target.matrix.inputs import CellInputs
from torchgraft_target.messages import CellSettings

OPTIONS = CellSettings(backward=True, samples=None, effort=0)


def injected(description: str) -> Fault:
    subject, _, kind = description.partition("=")
    op, _, dtype = subject.partition(":")
    return Fault(op, kind.replace("crash", "unsupported"), getattr(torch, dtype, None))


def fires(entry: Any, dtype: torch.dtype, faults: list[Fault]) -> bool:
    """In a process of its own, as a wrong index may crash it."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    for each in chain(*CellInputs(entry, dtype, OPTIONS).by_family().values()):
        if (check := Check.of(each)).is_valid:
            check.on(Device.current())
        if any(fault.fired for fault in faults):
            os._exit(1)
    os._exit(0)


def main(dtypes: str, *descriptions: str) -> None:
    warnings.simplefilter("ignore")
    faulthandler.disable()
    torch.set_num_threads(1)
    faults = [injected(each) for each in descriptions]
    for name in dtypes.split(","):
        dtype = getattr(torch, name)
        for entry in op_db:
            if dtype in entry.supported_dtypes("cpu") and fires(entry, dtype, faults):
                print(f"{entry.full_name}:{name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
