"""Where a workspace keeps what."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.config import CONFIG_NAME, Config, ReleaseConfig, read_config
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.releases import folder_name, release_name
from torchgraft.workspace.upstream_layout import test_folders

SUITES_FOLDER = "api_suites"


@dataclass(frozen=True)
class Workspace:
    root: Path
    config: Config

    @classmethod
    def find(cls, start: Path | None = None) -> "Workspace | None":
        """Returns the workspace that holds `start`, by default the current folder."""
        start = (start or Path.cwd()).absolute()
        for folder in (start, *start.parents):
            if (folder / CONFIG_NAME).is_file():
                return cls(folder, read_config(folder / CONFIG_NAME))
        return None

    @classmethod
    def require(cls, start: Path | None = None, instead: str = "") -> "Workspace":
        if workspace := cls.find(start):
            return workspace
        for file in (start or Path.cwd()).glob("*"):
            if file.name.lower() in (CONFIG_NAME, f"{CONFIG_NAME}.txt"):
                raise TorchgraftError(f"{file}: rename it to {CONFIG_NAME}.")
        raise TorchgraftError(
            f"No {CONFIG_NAME} in {start or Path.cwd()} or above it. "
            f"Make a workspace with `torchgraft init`{instead and ', or pass ' + instead}."
        )

    @property
    def adapters(self) -> Path:
        return self.root / "adapters"

    @property
    def api_specs(self) -> Path:
        return self.adapters / "apis"

    @property
    def profiles(self) -> Path:
        return self.root / "backends"

    def limits(self, backend: str) -> Path:
        return self.root / "limits" / f"{backend}.toml"

    def release(self, name: str | None = None) -> "Release":
        name = name or self.config.release
        if not name:
            raise TorchgraftError(f"{self.root / CONFIG_NAME} names no release. Pass --release.")
        release = Release(self, release_name(name))
        known = {*self.config.releases, self.config.release or ""}
        # Any other new name may be a tag or a branch, which only its source can tell.
        is_odd = re.fullmatch(r"\d+\.\d+\.\D.*", release.name) and release.name not in known
        if is_odd and not release.lock.exists() and (hint := did_you_mean(release.name, known)):
            raise TorchgraftError(f"{self.root / CONFIG_NAME} has no release {name}.{hint}")
        return release


@dataclass(frozen=True)
class Release:
    """One release's settings and folders in a workspace."""

    workspace: Workspace
    name: str

    def _under(self, folder: str, suffix: str = "") -> Path:
        return self.workspace.root / folder / (folder_name(self.name) + suffix)

    def may_be_meant_by(self, name: str) -> bool:
        """Returns whether `name` is this release's, or nearly so and that of no other release here."""
        name, own = folder_name(name), folder_name(self.name)
        others = set(map(folder_name, self.workspace.config.releases)) - {own}
        if name != own and (name in others or Release(self.workspace, name).lock.exists()):
            return False
        return bool(get_close_matches(name.lower(), [own.lower()], cutoff=0.75))

    @property
    def config(self) -> ReleaseConfig:
        """Its table in the config. With no source of its own, it has the default release's folders."""
        config = self.workspace.config
        own, usual = (
            config.releases.get(n or "", ReleaseConfig()) for n in (self.name, config.release)
        )
        if own.source or own.test_folders or own.leave_out:
            return own
        return replace(own, test_folders=usual.test_folders, leave_out=usual.leave_out)

    @property
    def upstream(self) -> Path:
        return self._under("upstream_tests")

    @property
    def lock(self) -> Path:
        return self._under("upstream_tests", ".lock")

    @property
    def patches(self) -> Path:
        return self._under("patches")

    @property
    def edits(self) -> Path:
        return self._under("adapters/edits")

    @property
    def decisions(self) -> Path:
        """The file that records what `adapt --verify` took back."""
        return self._under("adapters/verified", ".toml")

    @property
    def expectations(self) -> Path:
        """The release's file of expectations, whose name may be in any letter case."""
        usual = self._under("expectations", ".toml")
        alike = (p for p in toml_files(usual.parent) if p.name.lower() == usual.name.lower())
        return usual if usual.exists() else next(alike, usual)

    @property
    def build(self) -> Path:
        """The adapted tree, with the generated suites and the results beside `test/`."""
        return self._under("build")

    @property
    def suites(self) -> Path:
        return self.build / SUITES_FOLDER

    def fetched(self) -> Path:
        if not test_folders(self.upstream):
            raise TorchgraftError(
                f"{self.upstream}: {self.name} is not fetched. Try: torchgraft fetch {self.name}"
            )
        return self.upstream


def shipped_specs() -> Path:
    """Returns the folder of built-in API specs: in the package, or in a checkout's `adapters/`."""
    packaged = Path(__file__).parent / "specs"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "adapters/apis"
