from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.apis.validate.evidence import Evidence, Verdict
from torchgraft.apis.validate.progress import Progress
from torchgraft.apis.validate.sites import ValidationSite, folder_site, release_site
from torchgraft.apis.validate.validation import keep_specs
from torchgraft.errors import TorchgraftError
from torchgraft.run.preparing import choose_target
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True)
class ApiValidation:
    apis: list[Evidence]  # one for each API on each release
    evidence: Path  # the page for a pull request
    specs: list[Path]  # those that were written
    site: ValidationSite  # the last release's; the evidence names files from its root
    simulated: bool
    pull_request: Path | None = None  # its title and description

    @property
    def ok(self) -> bool:
        """An API may be absent from some releases, but not from all."""
        settled = (Verdict.PASSED, Verdict.ABSENT)
        present = {each.api for each in self.apis if not each.absent}
        return all(each.verdict in settled and each.api in present for each in self.apis)

    def as_json(self) -> dict[str, Any]:
        apis = [each.as_json() for each in self.apis]
        return {
            "evidence": self.evidence,
            "pull_request": self.pull_request,
            "specs": self.specs,
            "apis": apis,
        }


def validation_sites(
    workspace: Workspace | None,
    releases: Sequence[str],
    upstream: Path | None,
    python: str | None,
    out: Path,
    step: Callable[[str], None],
    *,
    search: bool,
) -> Iterator[ValidationSite]:
    """One for each release, prepared only when its turn comes."""
    if len(releases) > 1 and (python or not workspace):
        raise TorchgraftError(
            "Several releases need a workspace, where each can have its own `python`. "
            "--python and --upstream are for one release."
        )
    for release in dict.fromkeys(releases) if releases else [None]:
        step(f"preparing {release or 'the release'}")
        if workspace:
            yield release_site(workspace.release(release), python, search=search)
        else:
            target = choose_target(None, release, python)
            yield folder_site(target, out, upstream if search else None, release)


def store_evidence(
    progress: Progress, site: ValidationSite, compilers: Sequence[str]
) -> list[Path]:
    """Returns the specs from which the generated suites can be made again."""
    if all(each.absent for each in progress.found):
        raise TorchgraftError(progress.found[0].notes[0])
    progress.write_pages()
    progress.finish()
    return keep_specs(progress.found, site.specs, compilers)
