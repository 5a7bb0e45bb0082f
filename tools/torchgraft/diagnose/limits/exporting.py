"""`limits export`: limits in the forms that PyTorch reads by itself."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from jinja2 import Environment, StrictUndefined

from torchgraft import flags
from torchgraft.backends.profile import Profile
from torchgraft.diagnose.limits.inputs import LimitInputs
from torchgraft.diagnose.matrix.model import BAD, Matrix
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.options import Argument, Flag
from torchgraft.report.disabled_tests import disabled_tests
from torchgraft.report.ids import generic_names
from torchgraft.report.json_text import json_lines
from torchgraft.report.results import Outcome, Run, Setting
from torchgraft.report.shards import refuse_to_overwrite
from torchgraft.run.limits.model import Limit, LimitKind
from torchgraft.run.limits.reading import read_limits
from torchgraft.run.preparing import choose_profile
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.context import Context
from torchgraft.workspace.releases import version_of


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


@dataclass(frozen=True)
class ExportedLimits:
    file: Path
    limits: list[str]  # the names of those that are in it
    tests: int  # how many it names one by one
    warnings: list[str]
    ok = True

    def as_json(self) -> dict[str, Any]:
        return vars(self)


def _blamed_entries(limit: Limit, matrices: Iterable[Matrix]) -> dict[str, set[str]]:
    """Returns the entries of OpInfo that the limit's op spoils, each with its dtypes."""
    entries: dict[str, set[str]] = {}
    for cell in (cell for matrix in matrices for cell in matrix.cells if cell.status in BAD):
        if any(limit.names(b.op, dtype) for b in cell.blames for dtype in b.dtypes or ("",)):
            entries.setdefault(cell.op, set()).add(cell.dtype)
    return entries


def _overrides(limit: Limit, matrices: Iterable[Matrix]) -> Iterator[dict[str, Any]]:
    """Yields the entries of OpInfo that a limit overrides, each group with its dtypes.

    Upstream's hooks cannot see a call's inputs, so for such a limit only a matrix names entries.
    """
    if limit.kind is LimitKind.FALLBACK:
        return
    shared: dict[str, Any] = {"reason": f"{limit.name}: {limit.full_reason}"}
    if limit.kind is LimitKind.TOLERANCE:
        shared |= {"rtol": limit.rtol, "atol": limit.atol}
    if not limit.constrains_inputs:
        yield shared | {"entries": list(limit.ops) or None, "dtypes": list(limit.dtypes) or None}
    elif limit.contiguous is not False:
        return  # one corner of an op is no reason to skip all its tests
    by_dtypes: dict[tuple[str, ...], list[str]] = {}
    for entry, dtypes in sorted(_blamed_entries(limit, matrices).items()):
        if limit.constrains_inputs or not all(limit.names(entry, dtype) for dtype in dtypes):
            by_dtypes.setdefault(tuple(sorted(dtypes)), []).append(entry)
    for group, entries in by_dtypes.items():
        yield shared | {"entries": entries, "dtypes": list(group)}


def _has_whole_files(run: Run) -> bool:
    """Returns whether the run has all tests of its files. If not, it may lack a passing variant."""
    recipe = run.setting.recipe
    selectors = map(TestId.parse, recipe.selectors if recipe else ())
    is_narrowed = bool(recipe and recipe.keyword) or any(each.names for each in selectors)
    return not (is_narrowed or run.incomplete)


def _exclusions(
    runs: Iterable[Run], names: Collection[str]
) -> tuple[dict[str, list[str]], set[str]]:
    """Returns by class the tests whose variants were all excused, and the limits that did so."""
    limits: dict[tuple[str, ...], set[str]] = {}
    for run in runs:
        device_type = run.setting.device_type
        for test in run.tests:
            on_device = test.test_id.owner.endswith((device_type.upper(), "PRIVATEUSE1"))
            template = generic_names(test.test_id.names, device_type) if on_device else None
            if template and test.outcome != Outcome.SKIPPED:
                limits.setdefault(tuple(template), set()).add(test.limit)
    excluded: dict[str, list[str]] = {}
    used: set[str] = set()
    for (owner, method), excusing in sorted(limits.items()):
        if all(name in names for name in excusing):
            excluded.setdefault(owner, []).append(method)
            used |= excusing
    return excluded, used


def _test_devices(
    limits: list[Limit], inputs: LimitInputs, profile: Profile, out: Path
) -> tuple[str, ExportedLimits]:
    overrides = {limit.name: list(_overrides(limit, inputs.matrices)) for limit in limits}
    skipping = {limit.name for limit in limits if limit.kind is not LimitKind.FALLBACK}
    exclusions, used = _exclusions(
        (run for run, _ in inputs.runs if _has_whole_files(run)), skipping
    )
    environment = Environment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.filters["literal"] = ascii
    rows = [row for each in overrides.values() for row in each]
    template = environment.from_string(Path(__file__).with_name("devices.py.j2").read_text("utf-8"))
    text = template.render(device_type=profile.device_type, limits=rows, exclusions=exclusions)
    exported = [name for name, each in overrides.items() if each or name in used]
    warnings = [
        f"{name} is not exported, as upstream's hooks cannot tell calls by their inputs. "
        "Pass --using with a run in which it excused tests."
        for name in overrides
        if name in skipping and name not in exported
    ]
    warnings += [
        f"{path} gives no test_exclusions, as that run has only parts of its files."
        for run, path in inputs.runs
        if not _has_whole_files(run)
    ]
    return text, ExportedLimits(out, exported, sum(map(len, exclusions.values())), warnings)


def _disabled_list(
    limits: list[Limit], inputs: LimitInputs, out: Path
) -> tuple[str, ExportedLimits]:
    if not any(test.limit for run, _ in inputs.runs for test in run.tests):
        raise TorchgraftError(
            "A disabled-tests list names tests. Pass --using with a run in which limits excused some."
        )
    failing = (limit for limit in limits if limit.kind is not LimitKind.FALLBACK)
    reasons = {limit.name: f"{limit.name}: {limit.full_reason}" for limit in failing}
    entries: dict[str, Any] = {}
    used: set[str] = set()
    for run, _ in inputs.runs:
        excused = [replace(t, expected=reasons[t.limit]) for t in run.tests if t.limit in reasons]
        entries |= disabled_tests(replace(run, tests=excused))
        used.update(test.limit for test in excused)
    text = "".join(json_lines(dict(sorted(entries.items()))))
    return text, ExportedLimits(out, [name for name in reasons if name in used], len(entries), [])


def export(options: ExportOptions, context: Context) -> ExportedLimits:
    """Writes the limits in the form that the suffix of `out` chooses.

    `using` are matrices, and runs with these limits. A limit for some chips or versions is exported
    only if it holds for `chip` and `torch`, or else for those of the inputs.
    """
    profile, out, torch = (
        choose_profile(context.workspace, options.backend),
        options.out,
        options.torch,
    )
    file = options.file or context.required_workspace("a limits file").limits(profile.name)
    if out.suffix.lower() not in (".py", ".json"):
        raise TorchgraftError(
            f"{out}: end it in .py for a TORCH_TEST_DEVICES file, or in .json for a disabled-tests list."
        )
    if torch and not version_of(torch):
        raise TorchgraftError(f"--torch {torch}: write a version, as 2.13.0.")
    inputs = LimitInputs.read(options.using, profile)
    if inputs.lists.entries or inputs.lone_triages:
        raise TorchgraftError("--using takes what `matrix` or `run` wrote.")
    refuse_to_overwrite(out, [path for _, path in inputs.runs])
    first = inputs.settings[0] if inputs.settings else Setting(profile.name, profile.simulated)
    facts = options.chip or first.device, torch or first.torch, first.vendor
    every = read_limits([file], profile=profile).limits
    limits = [limit for limit in every if limit.holds_on(profile, *facts)]
    out = out.absolute()
    if out.suffix.lower() == ".json":
        text, done = _disabled_list(limits, inputs, out)
    else:
        text, done = _test_devices(limits, inputs, profile, out)
    if out.exists() and out.read_bytes() != text.encode() and not options.force:
        raise TorchgraftError(f"{out} exists. Give another name, or replace it with --force.")
    write_file(out, text)
    left = [
        f"{limit.name} is not exported, as it holds only for some chips or versions. "
        "Say yours with --chip and --torch, or with --using."
        for limit in every
        if limit not in limits and not inputs.settings
    ]
    context.listener.warn(warnings := [*left, *done.warnings])
    return replace(done, warnings=warnings)
