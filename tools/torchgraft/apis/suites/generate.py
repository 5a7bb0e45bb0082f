"""Generates suites for single APIs, as plain tests in upstream's manner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from torchgraft.apis.behaviour.attempts import behaviour_attempts
from torchgraft.apis.inspection import answers
from torchgraft.apis.proof import Attempt
from torchgraft.apis.pruning import test_names
from torchgraft.apis.specs import BEHAVIOUR, Spec, blank_spec, checked_name, read_specs
from torchgraft.apis.suites.comparing import template_attempts
from torchgraft.apis.suites.drafts import is_transform
from torchgraft.apis.suites.repository import place_in, usual_header
from torchgraft.apis.suites.suite_files import (
    is_edited,
    own_path,
    read_header,
    suite_path,
    write_suite,
)
from torchgraft.apis.values import read_values
from torchgraft.backends.profile import Profile, load_profile
from torchgraft.errors import did_you_mean
from torchgraft.simulator.launch import backend_variables, is_simulated
from torchgraft.target.torchgraft_target.questions import ApiFacts, Grade, LookUp
from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.layout import shipped_specs

HEADER_NAME = "header.txt"


class SuiteStatus(StrEnum):
    GENERATED = "generated"
    ABSENT = "absent"  # this torch does not have the API
    KEPT = "kept"  # it was changed by hand
    NEEDS_SPEC = "needs-spec"


@dataclass(frozen=True)
class Suite:
    api: str
    status: SuiteStatus
    path: Path | None = None
    tests: int = 0
    reason: str = ""
    family: str = ""
    inputs: str = ""  # where they come from
    left_out: dict[str, str] = field(default_factory=dict)  # tests that do not apply, and why
    spec: Path | None = None  # the one to fill in
    warnings: list[str] = field(default_factory=list)  # parts of its spec that have no effect
    # For each way in which the API was gutted, whether the suite failed.
    gutted: dict[str, bool] = field(default_factory=dict)
    grade: Grade = field(default_factory=Grade)
    uses_device: bool = True  # False if the API takes no tensor and no device

    def as_json(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k != "grade"} | self.grade.as_json()


def chosen_specs(names: Sequence[str], folder: Path | None) -> list[Spec]:
    """Returns the specs of these APIs, or with no names all in `folder`.

    A name is looked up there, then among the shipped specs.
    A name that has none gets an empty spec, which leaves all to inspection.
    """
    own = read_specs(folder) if folder else {}
    if not names:
        return list((own if folder else read_specs(shipped_specs())).values())
    specs = [*read_specs(shipped_specs()).values(), *own.values()]
    known = {name: spec for spec in specs for name in spec.names}
    for name in map(checked_name, names):
        empty = Spec(name, (), "", {}, Path())
        known.setdefault(name, replace(empty, file=(folder or Path()) / f"{empty.stem}.toml"))
    return list({known[name].api: known[name] for name in names}.values())


def with_compile_backends(spec: Spec, backends: Sequence[str]) -> Spec:
    if not (backends and spec.compares):
        return spec
    stated = [vars(each) for each in read_values(spec).backends if each.name not in backends]
    return replace(spec, values=spec.values | {"compile": [*stated, *backends]})


def as_behaviour(specs: Sequence[Spec], together: bool) -> list[Spec]:
    """Turns specs into specs of behaviour. With `together`, the first takes the others into its file."""
    chosen = [replace(s, family=BEHAVIOUR, values=s.values if s.compares else {}) for s in specs]
    if not (together and chosen):
        return chosen
    return [replace(chosen[0], companions=tuple(each.api for each in chosen[1:]))]


def is_vendors(name: str, profile: Profile) -> bool:
    own = (profile.vendor_import, profile.module, f"torch.ops.{profile.device_type}")
    return profile.device_type != "cpu" and name.startswith(tuple(f"{p}." for p in own if p))


@dataclass(frozen=True)
class Absence:
    """Why the target does not have an API."""

    reason: str
    hint: str
    is_unknown: bool  # real hardware may have it


def look_up(
    names: Sequence[str], target: Target, profile: Profile
) -> tuple[dict[str, ApiFacts], dict[str, Absence]]:
    """Returns what is known of each name, and why some of them are absent."""
    # Only a vendor's own API needs the backend, and with it a compiler for the simulator.
    foreign = [name for name in names if is_vendors(name, profile) or not name.startswith("torch.")]
    found: dict[str, ApiFacts] = {}
    for group in (foreign, [name for name in names if name not in foreign]):
        if group:
            vendor = [profile.vendor_import] if group is foreign and profile.vendor_import else []
            variables = backend_variables(
                target, profile if group is foreign else load_profile("cpu")
            )
            questions = [LookUp(name, vendor) for name in group]
            found |= zip(group, answers(target, variables, questions), strict=True)
    absent = {}
    for name, facts in found.items():
        if facts.near is not None:
            lacking = f"torch {target.torch_version}" if name not in foreign else "the interpreter"
            reason = f"{lacking} has no {name}"
            if is_unknown := is_vendors(name, profile) and is_simulated(target, profile):
                reason = f"the simulator has no stand-in for {name}, so it needs real hardware"
            is_torchs = (target.torch_folder / name.partition(".")[0]).is_dir()
            hint = did_you_mean(name, [f"torch.{name}"] if is_torchs else facts.near)
            absent[name] = Absence(reason, hint, is_unknown)
    return found, absent


def _may_be_behaviour(spec: Spec, profile: Profile) -> bool:
    if is_vendors(spec.api, profile) or spec.family not in ("", BEHAVIOUR):
        return False
    return spec.family == BEHAVIOUR or not (
        spec.values.get("compile") or spec.values.get("reference")
    )


def _attempts(
    specs: Sequence[Spec],
    found: Mapping[str, ApiFacts],
    target: Target,
    profile: Profile,
    upstream: Path | None,
) -> dict[str, Attempt]:
    """Tries a suite for each spec: against the CPU if the API runs kernels, or else of its behaviour."""
    free = [spec for spec in specs if _may_be_behaviour(spec, profile)]
    stated = [s for s in free if s.family == BEHAVIOUR or "cases" in s.values]
    guided = [
        s for s in free if found[s.api].is_plain_code and not (s.values or is_transform(s.api))
    ]
    first = [s for s in free if s in stated or s in guided or not found[s.api].may_compute]
    vendors = {spec.api for spec in specs if is_vendors(spec.api, profile)}
    attempts = template_attempts([s for s in specs if s not in first], found, target, vendors)
    due = [s for s in free if s in first or attempts[s.api].reason or attempts[s.api].is_shallow]
    for api, attempt in behaviour_attempts(due, target, upstream).items():
        if not attempt.reason or api not in attempts or attempts[api].reason:
            attempts[api] = attempt
    again = [
        s for s in guided if attempts[s.api].reason and found[s.api].may_compute and not s.family
    ]
    compared = template_attempts(again, found, target, vendors)
    return attempts | {api: each for api, each in compared.items() if not each.reason}


def _suite(spec: Spec, attempt: Attempt, path: Path, header: str) -> Suite:
    if attempt.reason:
        if not spec.file.exists():
            is_op = attempt.family == "vendor-op"
            write_file(spec.file, blank_spec(spec.api, attempt.reason, is_op, attempt.calls))
        status = SuiteStatus.NEEDS_SPEC
        return Suite(spec.api, status, reason=attempt.reason, family=attempt.family, spec=spec.file)
    write_suite(path, attempt.source, header)
    return Suite(
        spec.api,
        SuiteStatus.GENERATED,
        path,
        len(test_names(attempt.source)),
        family=attempt.family,
        inputs=attempt.inputs,
        left_out=attempt.left_out,
        warnings=attempt.warnings,
        gutted=attempt.gutted,
        grade=attempt.grade,
        uses_device=attempt.uses_device,
    )


def generate_suites(
    specs: Sequence[Spec],
    target: Target,
    profile: Profile,
    out: Path,
    header: Path | None = None,
    *,
    upstream: Path | None = None,
    repository: Path | None = None,
) -> list[Suite]:
    """Writes a suite for each spec.

    An API that the target lacks gets no file. One that allows no test gets a spec to fill in.
    The licence `header` is by default `header.txt` beside the spec. The tests in `upstream` show
    how an API is called. With a vendor's `repository`, each file goes there and not into `out`.
    """
    given_notice = read_header(header) if header else None  # before any slow work
    found, missing = look_up(
        list(dict.fromkeys(n for spec in specs for n in spec.names)), target, profile
    )
    absent = {s.api: missing[n] for s in specs for n in reversed(s.names) if n in missing}

    def path_of(spec: Spec) -> Path:
        return own_path(spec, place_in(repository, spec)) if repository else suite_path(spec, out)

    def notice_for(spec: Spec) -> str:
        if given_notice is not None:
            return given_notice
        if (licence := spec.file.with_name(HEADER_NAME)).is_file():
            return read_header(licence)
        return usual_header(repository) if repository else ""

    due = [s for s in specs if s.api not in absent and not is_edited(path_of(s))]
    attempts = _attempts(due, found, target, profile, upstream)

    def suite(spec: Spec, path: Path) -> Suite:
        if spec.api in absent:
            hint = "" if spec.file.is_file() else absent[spec.api].hint
            reason = absent[spec.api].reason
            return Suite(
                spec.api, SuiteStatus.ABSENT, reason=f"{reason}.{hint}" if hint else reason
            )
        if spec.api not in attempts:
            reason = "it was changed by hand; delete it to start anew"
            return Suite(spec.api, SuiteStatus.KEPT, path, reason=reason)
        return _suite(spec, attempts[spec.api], path, notice_for(spec))

    suites = []
    for spec in specs:
        # `sync` runs all suites in `out`, so one that its spec no longer gives must go.
        follows_spec = spec.file.exists() and not repository
        suites.append(suite(spec, path := path_of(spec)))
        if follows_spec and not suites[-1].path and not is_edited(path):
            path.unlink(missing_ok=True)
    return suites
