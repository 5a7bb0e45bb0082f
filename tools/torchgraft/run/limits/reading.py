"""Reads limits files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.errors import did_you_mean
from torchgraft.run.limits.known_ops import aten_ops
from torchgraft.run.limits.model import LIMITS_FORMAT, Limit, LimitKind, allows
from torchgraft.run.lists.own import profile_has_chip
from torchgraft.upstream.target import Target
from torchgraft.workspace.records import read_entries
from torchgraft.workspace.where import briefly


@dataclass
class LimitSet:
    limits: list[Limit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _check_consistent(limit: Limit) -> None:
    where = limit.where
    if not (limit.ops or limit.dtypes or limit.constrains_inputs):
        raise where.error(f"{limit.name} would excuse every failure. Give it an op or a dtype.")
    if limit.rank_above is not None and limit.rank_above < 0:
        raise where.error("rank_above must be 0 or more.", "rank_above")
    has_tolerance = bool(limit.rtol or limit.atol)
    if limit.kind is LimitKind.TOLERANCE and not has_tolerance:
        raise where.error("a tolerance needs rtol, atol or both.", "kind")
    if limit.kind is not LimitKind.TOLERANCE and has_tolerance:
        raise where.error('rtol and atol go only with kind = "tolerance".', "kind")
    narrows = bool(limit.dtypes) or limit.constrains_inputs
    if limit.kind is LimitKind.FALLBACK and (narrows or not limit.ops):
        raise where.error("a fallback names only ops, as the backend's warning does.", "kind")


def _unknown_ops(limit: Limit, target: Target) -> Iterator[str]:
    """Refuses an op that torch lacks. A guess may name a vendor's kernel, so it gets a warning."""
    if not limit.ops or not allows(limit.torch, target.torch_version):
        return
    known = aten_ops(target)
    for op in (op for op in limit.ops if op not in known):
        # A Python path such as `nn.functional.gelu`, or an overload such as `add.Tensor`.
        parts = [part for part in (op.replace(".", "_"), *op.split(".")) if part in known]
        hint = f" Did you mean {parts[0]}?" if parts else did_you_mean(op[:100], known)
        cause = f"torch {target.torch_version} has no op {briefly(op)}.{hint}"
        if not limit.guess:
            other = ' If only other versions have it, say which, as in torch = ">=2.9".'
            raise limit.where.error(cause + other, "op", op)
        yield limit.where.located(cause, "op", op)


def _unknown_chips(limit: Limit, profile: Profile) -> Iterator[str]:
    for chip in limit.chips if profile.chips else ():
        if not profile_has_chip(profile, chip):
            cause = f"the {profile.name} backend has no chip {briefly(chip)}."
            known = ", ".join(
                f"{name} ({starts[0]})" for name, starts in profile.chips.items() if starts
            )
            yield limit.where.located(f"{cause} It has {known}.", "chip", chip)


def read_limits(
    paths: Iterable[Path], target: Target | None = None, profile: Profile | None = None
) -> LimitSet:
    """Reads limits files, and checks ops against the target's torch and chips against the profile."""
    found, names = LimitSet(), set()
    for path in dict.fromkeys(path.resolve() for path in paths):
        for limit in read_entries(path, "limit", Limit, LIMITS_FORMAT):
            _check_consistent(limit)
            if limit.name in names:
                raise limit.where.error(f"another limit is named {briefly(limit.name)}.", "name")
            names.add(limit.name)
            found.limits.append(limit)
            found.warnings += _unknown_ops(limit, target) if target else ()
            found.warnings += _unknown_chips(limit, profile) if profile else ()
    return found
