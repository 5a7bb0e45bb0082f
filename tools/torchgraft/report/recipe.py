"""How a run was made. The results store this, so that the run can be repeated."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torchgraft.workspace.tables import Table


@dataclass(frozen=True)
class Recipe:
    """What the flags and the workspace came to. All paths are absolute."""

    tree: Path
    python: Path
    backend: str  # a built-in name, or the path of the user's own profile
    release: str = ""
    selectors: tuple[str, ...] = ()
    keyword: str = ""
    expectations: tuple[Path, ...] = ()
    timeout: float | None = None
    memory_gb: float | None = None
    jobs: int | None = None
    retries: int = 0
    shard: str = ""
    durations: Path | None = None
    executor: str = "local"
    devices: int | None = None  # these three set up the simulator
    chip: str | None = None
    faults: tuple[str, ...] = ()
    limits: tuple[Path, ...] = ()
    no_fallback: bool = False
    device_only: bool = False
    recheck: bool = False
    hw_classification: tuple[str, ...] = ()
    sample: float | None = None
    seed: int = 0

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "tree": str(self.tree),
            "python": str(self.python),
            "expectations": [str(path) for path in self.expectations],
            "limits": [str(path) for path in self.limits],
            "durations": str(self.durations) if self.durations else None,
        }

    @classmethod
    def from_table(cls, table: Table) -> "Recipe":
        durations = table.get("durations", str)
        return cls(
            tree=Path(table.require("tree", str)),
            python=Path(table.require("python", str)),
            backend=table.require("backend", str),
            release=table.get("release", str, ""),
            selectors=table.strings("selectors"),
            keyword=table.get("keyword", str, ""),
            expectations=tuple(map(Path, table.strings("expectations"))),
            timeout=table.get("timeout", float),
            memory_gb=table.get("memory_gb", float),
            jobs=table.get("jobs", int),
            retries=table.get("retries", int, 0),
            shard=table.get("shard", str, ""),
            durations=Path(durations) if durations else None,
            executor=table.get("executor", str, "local"),
            devices=table.get("devices", int),
            chip=table.get("chip", str),
            faults=table.strings("faults"),
            limits=tuple(map(Path, table.strings("limits"))),
            no_fallback=table.get("no_fallback", bool, False),
            device_only=table.get("device_only", bool, False),
            recheck=table.get("recheck", bool, False),
            hw_classification=table.strings("hw_classification"),
            sample=table.get("sample", float),
            seed=table.get("seed", int, 0),
        )
