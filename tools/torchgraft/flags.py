"""The flags that several verbs share."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from torchgraft.options import Argument, Flag, check_choice

_HARDWARE_CLASSES = ("GENERIC", "ACCELERATOR", "CPU", "CUDA", "MPS", "XPU")
Language = Literal["en", "zh"]
LANGUAGES: tuple[str, ...] = get_args(Language)
ExecutorName = Literal["local", "ray"]


def _hardware_classes(names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns upstream's names for them. Upstream takes any letter case."""
    classes = tuple(name.strip().upper() for name in names)
    for each in classes:
        check_choice("--hw-classification", each, _HARDWARE_CLASSES)
    return classes


Selectors = Annotated[
    tuple[str, ...], Argument("A file, a folder, a glob, or path::Class::test.", "SELECTOR")
]
Release = Annotated[str | None, Flag("The release; by default, the config's.", "NAME")]
Upstream = Annotated[Path | None, Flag("A folder that holds upstream's test/ or tests/.", "DIR")]
Series = Annotated[
    Path | None, Flag("The patches to use, in order; by default, DIR/series.", "FILE")
]
Python = Annotated[str | None, Flag("The interpreter that has torch.", "PY")]
Backend = Annotated[
    str | None, Flag("sim, npu, cuda, xpu, mps, xla, cpu, or your own profile.", "NAME")
]
Jobs = Annotated[int | None, Flag("Workers; by default one per core or device.", "N", "-j --jobs")]
Timeout = Annotated[float | None, Flag("Seconds that a test may take.", "S", judges=True)]
Memory = Annotated[float | None, Flag("Memory that a worker may hold.", "GB", judges=True)]
Shard = Annotated[str, Flag("Do one of N even parts.", "I/N")]
Executor = Annotated[ExecutorName, Flag("ray spreads over a cluster.")]
Faults = Annotated[
    tuple[str, ...], Flag("Spoil an op of the simulator, as in add=values.", "OP=KIND", "--fault")
]
Chip = Annotated[str | None, Flag("The simulated chip's name.", "NAME")]
Devices = Annotated[int | None, Flag("Simulated devices; by default 2.", "N", most=16)]
DeviceOnly = Annotated[
    bool, Flag("Leave out tests that are known not to touch the device.", narrows=True)
]
HardwareClasses = Annotated[
    tuple[str, ...],
    Flag("Only such classes, as in ACCELERATOR.", "NAME", parse=_hardware_classes, narrows=True),
]
Unconfined = Annotated[bool, Flag("Run the tests with no sandbox, where they reach your files.")]
Compile = Annotated[tuple[str, ...], Flag("Compare torch.compile with eager too.", "BACKEND")]
