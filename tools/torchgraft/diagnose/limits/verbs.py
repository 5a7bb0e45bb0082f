"""What `matrix` and `limits` take from the workspace."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from torchgraft.backends.dtypes import dtypes_meant, no_such_dtype
from torchgraft.backends.profile import Profile
from torchgraft.diagnose.limits.inputs import LimitInputs
from torchgraft.diagnose.matrix.model import MATRIX_FOLDER
from torchgraft.errors import TorchgraftError
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.upstream.target import Target
from torchgraft.workspace.layout import Workspace


def chosen_dtypes(given: Iterable[str]) -> tuple[str, ...]:
    """Each may be a list with commas."""
    dtypes: list[str] = []
    for name in (name for text in given for name in text.replace(",", " ").split()):
        if not (meant := dtypes_meant(name)):
            raise TorchgraftError(f"--dtype: {no_such_dtype(name)}")
        dtypes += meant
    return tuple(dtypes)


def matrix_folder(workspace: Workspace | None, release: str | None, here: Path) -> Path:
    return (workspace.release(release).build if workspace else here / "build") / MATRIX_FOLDER


def named_matrix(name: str, workspace: Workspace | None) -> Path:
    """A path, or the name of a release that has a matrix in this workspace."""
    is_path = Path(name).exists() or name.endswith(".json") or "/" in name
    return Path(name) if is_path or not workspace else matrix_folder(workspace, name, Path())


def backend_of(
    inputs: LimitInputs, workspace: Workspace | None, named: str | None, has_out: bool
) -> Profile:
    """The backend whose limits the inputs show. What one backend cannot do says nothing of another."""
    chosen = choose_profile(workspace, named)
    if len(inputs.backends) > 1:
        names = (
            f"{name}{' (simulated)' * simulated}" for name, simulated in sorted(inputs.backends)
        )
        raise TorchgraftError(
            f"The inputs were made on {' and on '.join(names)}. Infer each backend's limits apart."
        )
    made_on, simulated = next(iter(inputs.backends), (chosen.name, chosen.simulated))
    if made_on != chosen.name and named and not has_out:
        raise TorchgraftError(
            f"The inputs were made on {made_on}, not on {chosen.name}. "
            "Leave --backend out, or name the file with --out."
        )
    if made_on != chosen.name and not named:
        try:
            chosen = choose_profile(workspace, made_on)
        except TorchgraftError as error:
            if not has_out:
                raise TorchgraftError(f"The inputs were made on {made_on}. {error}") from error
    if simulated and not chosen.simulated and not has_out:
        raise TorchgraftError(
            f"The inputs were made on the simulator, so they show no limit of {chosen.name}. "
            "Name another file with --out."
        )
    return chosen


def target_at_hand(
    workspace: Workspace | None, release: str | None, python: str | None
) -> Target | None:
    if python or release:
        return choose_target(workspace, release, python)
    with contextlib.suppress(TorchgraftError):
        return choose_target(workspace, None, None)
    return None
