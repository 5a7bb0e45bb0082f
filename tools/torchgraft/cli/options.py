"""Flags that several verbs share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Language(StrEnum):
    en = "en"
    zh = "zh"


FormatOption = Annotated[Format, Option("--format", help="json prints one object on stdout.")]
Release = Annotated[
    str | None, Option("--release", metavar="NAME", help="The release; by default, the config's.")
]
Selectors = Annotated[
    list[str] | None,
    Argument(metavar="SELECTOR", help="A file, a folder, a glob, or path::Class::test."),
]
Upstream = Annotated[
    Path | None, Option("--upstream", metavar="DIR", help="A folder that holds upstream's test/.")
]
Patches = Annotated[Path | None, Option("--patches", metavar="DIR", help="The folder of patches.")]
TreeOut = Annotated[Path | None, Option("--out", metavar="DIR", help="The adapted tree's folder.")]
Reason = Annotated[str, Option("-m", "--reason", metavar="WHY", help="Kept with the edit.")]
Python = Annotated[
    str | None, Option("--python", metavar="PY", help="The interpreter that has torch.")
]
Backend = Annotated[
    str | None,
    Option("--backend", metavar="NAME", help="sim, npu, cuda, xpu, mps, cpu, or your own profile."),
]
Jobs = Annotated[
    int | None,
    Option("-j", "--jobs", min=1, metavar="N", help="Workers; by default one per core or device."),
]
Timeout = Annotated[
    float | None, Option("--timeout", min=0.001, metavar="S", help="Seconds that a test may take.")
]
MemoryGb = Annotated[
    float | None, Option(min=0.001, metavar="GB", help="Memory that a worker may hold.")
]
Faults = Annotated[
    list[str] | None,
    Option("--fault", metavar="OP=KIND", help="Spoil an op of the simulator, as in add=values."),
]
DeviceOnly = Annotated[
    bool, Option("--device-only", help="Leave out tests that are known not to touch the device.")
]
HardwareClasses = Annotated[
    list[str] | None,
    Option("--hw-classification", metavar="NAME", help="Only such classes, as in ACCELERATOR."),
]
Unconfined = Annotated[
    bool, Option("--unconfined", help="Run the tests with no sandbox, where they reach your files.")
]
Chip = Annotated[str | None, Option("--chip", metavar="NAME", help="The simulated chip's name.")]
Devices = Annotated[
    int | None, Option("--devices", min=1, max=16, metavar="N", help="Simulated devices [2].")
]
Specs = Annotated[
    Path | None, Option("--specs", metavar="DIR", help="API specs; by default, adapters/apis.")
]
CompileBackends = Annotated[
    list[str] | None,
    Option("--compile", metavar="BACKEND", help="Compare torch.compile with eager too."),
]
