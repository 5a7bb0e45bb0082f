"""`limits infer` and `limits export`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.backends.profile import Profile
from torchgraft.diagnose.limits.exporting import ExportedLimits, export_limits
from torchgraft.diagnose.limits.inferring import InferredLimits, infer_limits
from torchgraft.diagnose.limits.inputs import LimitInputs
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.upstream.target import Target
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True, kw_only=True)
class InferOptions:
    inputs: Annotated[
        tuple[Path, ...],
        Argument("A folder of `matrix`, `triage` or `run`, or a skip list.", "INPUT"),
    ]
    out: Annotated[Path | None, Flag("Add to it; by default, limits/BACKEND.toml.", "FILE")] = None
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    file: Annotated[Path | None, Argument("By default, limits/BACKEND.toml.", "LIMITS")] = None
    out: Annotated[
        Path, Flag("A .py for TORCH_TEST_DEVICES, or a .json of disabled tests.", "FILE")
    ]
    using: Annotated[
        tuple[Path, ...], Flag("A matrix, or a run with these limits, that names the tests.", "DIR")
    ] = ()
    backend: flags.Backend = None
    chip: Annotated[str, Flag("Take the limits of this chip too.", "NAME")] = ""
    torch: Annotated[str, Flag("Take those of this torch too.", "VERSION")] = ""
    force: Annotated[bool, Flag("Replace a file that is there.")] = False


def _backend_of(
    inputs: LimitInputs, workspace: Workspace | None, named: str | None, has_out: bool
) -> Profile:
    """Returns the backend whose limits the inputs show. They say nothing of another backend."""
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


def _target_at_hand(
    workspace: Workspace | None, release: str | None, python: str | None
) -> Target | None:
    if python or release:
        return choose_target(workspace, release, python)
    with contextlib.suppress(TorchgraftError):
        return choose_target(workspace, None, None)
    return None


def infer(options: InferOptions, context: Context) -> InferredLimits:
    workspace = context.workspace
    with context.listener.working("inferring"):
        inputs = LimitInputs.read(options.inputs, choose_profile(workspace, options.backend))
        profile = _backend_of(inputs, workspace, options.backend, has_out=bool(options.out))
        file = options.out or context.required_workspace("--out").limits(profile.name)
        found = infer_limits(
            inputs,
            file,
            profile,
            lambda: _target_at_hand(workspace, options.release, options.python),
        )
    context.listener.warn(found.warnings)
    return found


def export(options: ExportOptions, context: Context) -> ExportedLimits:
    profile = choose_profile(context.workspace, options.backend)
    file = options.file or context.required_workspace("a limits file").limits(profile.name)
    done = export_limits(
        file, options.out, options.using, profile, options.chip, options.torch, options.force
    )
    context.listener.warn(done.warnings)
    return done
