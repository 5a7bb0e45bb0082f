"""`limits infer`: adds the limits that explain a matrix, a triage or a skip list to a file."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.backends.profile import Profile
from torchgraft.diagnose.limits.evidence import DeviceEvidence
from torchgraft.diagnose.limits.guessing import ListedTest, ListGuesser
from torchgraft.diagnose.limits.inputs import LimitInputs
from torchgraft.diagnose.limits.proposing import propose_limits, seen_on
from torchgraft.diagnose.limits.writing import update_limits
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.report.results import FAILURES
from torchgraft.run.limits.known_ops import aten_ops
from torchgraft.run.limits.model import Limit, LimitKind
from torchgraft.run.limits.reading import read_limits
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.upstream.target import Target
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.locking import locked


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


@dataclass(frozen=True)
class Explanation:
    limit: Limit
    ids: frozenset[str]  # of the tests or cells that it explains
    is_new: bool

    def as_json(self) -> dict[str, Any]:
        limit = self.limit
        return limit.as_toml() | {
            "op": ", ".join(limit.ops) or None,
            "dtype": ", ".join(limit.dtypes) or None,
            "ops": limit.ops,
            "dtypes": limit.dtypes,
            "tests": len(self.ids),
            "guess": limit.guess,
            "new": self.is_new,
        }


@dataclass(frozen=True)
class InferredLimits:
    file: Path
    limits: list[Explanation]  # the one that explains most comes first
    unexplained: list[str]
    confirmed: list[str]  # the names of those that were guesses
    stale: list[str]  # the names of those whose op was seen to work, and never to fail
    warnings: list[str] = field(default_factory=list)
    ok = True  # what stays unexplained is no fault of the inference

    @property
    def explained(self) -> int:
        return len(frozenset[str]().union(*(each.ids for each in self.limits)))

    def as_json(self) -> dict[str, Any]:
        limits = [each.as_json() for each in self.limits]
        return vars(self) | {"limits": limits, "explained": self.explained}


def _evidence(inputs: LimitInputs) -> DeviceEvidence:
    evidence = DeviceEvidence(inputs.settings)
    for matrix in inputs.matrices:
        evidence.add_matrix(matrix)
    for triage in inputs.lone_triages:
        evidence.add_triage(triage)
    for run, path in inputs.runs:
        evidence.add_run(run, path)
        if run.triage:
            evidence.add_triage(run.triage)
        elif failures := [test.id for test in run.tests if test.outcome in FAILURES]:
            evidence.unexplained.update(failures)
            evidence.warnings.append(
                f"Its failures have no causes yet. Try: torchgraft triage {path}"
            )
    return evidence


def _implies(limit: Limit, guess: Limit) -> bool:
    """Returns whether a limit in the file already says all that a guess would."""

    def takes_in(own: Sequence[str], other: Sequence[str]) -> bool:
        return not own or (bool(other) and set(other) <= set(own))

    same_inputs = limit.inputs == guess.inputs or not limit.constrains_inputs
    return same_inputs and takes_in(limit.ops, guess.ops) and takes_in(limit.dtypes, guess.dtypes)


class _Inference:
    def __init__(self, present: list[Limit], evidence: DeviceEvidence, profile: Profile) -> None:
        self.present, self.evidence = present, evidence
        self.holding = [
            limit
            for limit in present
            if all(limit.holds_on(profile, s.device, s.torch, s.vendor) for s in evidence.settings)
        ]
        self.new: list[Limit] = []
        self.ids: dict[str, set[str]] = {}  # by the name of the limit that explains them
        self.proven: set[str] = set()

    def _add(self, limit: Limit) -> Limit:
        taken = {each.name for each in (*self.present, *self.new)}
        names = chain([limit.name], (f"{limit.name}-{number}" for number in count(2)))
        self.new.append(replace(limit, name=next(name for name in names if name not in taken)))
        return self.new[-1]

    def explain_evidence(self) -> None:
        sightings, place = self.evidence.sightings, seen_on(self.evidence.settings)
        uncovered = [each for each in sightings if not any(map(each.is_covered_by, self.holding))]
        for limit in propose_limits([each for each in uncovered if not each.is_rare]):
            self._add(replace(limit, reason=limit.reason + place))
        for sighting, ids in sightings.items():
            if covering := next(filter(sighting.is_covered_by, (*self.holding, *self.new)), None):
                self.ids.setdefault(covering.name, set()).update(ids)
            else:
                self.evidence.unexplained.update(ids)
        for name, ids in self.evidence.excused.items():
            self.ids.setdefault(name, set()).update(ids)
        self.proven.update(self.ids)

    def explain_guesses(self, guesses: Iterable[tuple[Limit, set[str]]]) -> None:
        for guess, ids in guesses:
            known = (each for each in (*self.present, *self.new) if each.kind is guess.kind)
            limit = next((each for each in known if _implies(each, guess)), None)
            if limit or not self.is_disproven(guess):
                self.ids.setdefault((limit or self._add(guess)).name, set()).update(ids)

    def is_disproven(self, limit: Limit) -> bool:
        """Returns whether the limit's op was seen to work, and never to fail.

        A passing cell says nothing of special inputs, of a tolerance or of a fallback.
        """
        if limit.constrains_inputs or limit.kind in (LimitKind.TOLERANCE, LimitKind.FALLBACK):
            return False
        calls = ((op, dtype) for op, dtypes in self.evidence.works.items() for dtype in dtypes)
        return limit.name not in self.proven and any(limit.names(*call) for call in calls)

    def explanations(self) -> list[Explanation]:
        found = [
            Explanation(
                replace(limit, guess=limit.guess and limit.name not in self.proven),
                frozenset(self.ids[limit.name]),
                limit in self.new,
            )
            for limit in (*self.present, *self.new)
            if limit.name in self.ids
        ]
        return sorted(found, key=lambda each: -len(each.ids))


def infer_limits(
    inputs: LimitInputs, out: Path, profile: Profile, find_target: Callable[[], Target | None]
) -> InferredLimits:
    """Adds to the file `out` the limits that explain the inputs.

    `profile` has the wording of the vendor's reasons. Only a skip list needs a target, for its ops.
    """
    evidence = _evidence(inputs)
    listed = [ListedTest.of(entry, profile.device_type) for entry in inputs.lists.entries]
    warnings = [*evidence.warnings, *inputs.lists.warnings]
    target = find_target() if listed else None
    if listed and not target:
        warnings.append("No torch is at hand, so few ops were recognised. Pass --python.")
    guesser = ListGuesser(profile, aten_ops(target) if target else ())
    with locked(out):
        present = read_limits([out]).limits if out.exists() else []
        inference = _Inference(present, evidence, profile)
        inference.explain_evidence()
        inference.explain_guesses(guesser.guesses(listed))
        explanations = inference.explanations()
        confirmed = [each.name for each in present if each.guess and each.name in inference.proven]
        update_limits(out, [each.limit for each in explanations if each.is_new], confirmed)
    explained = set[str]().union(*(each.ids for each in explanations))
    return InferredLimits(
        file=out.absolute(),
        limits=explanations,
        unexplained=sorted(evidence.unexplained | ({test.id for test in listed} - explained)),
        confirmed=confirmed,
        stale=[limit.name for limit in inference.holding if inference.is_disproven(limit)],
        warnings=warnings,
    )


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


def _target_at_hand(workspace: Workspace | None, options: InferOptions) -> Target | None:
    if options.python or options.release:
        return choose_target(workspace, options.release, options.python)
    with contextlib.suppress(TorchgraftError):
        return choose_target(workspace, None, None)
    return None


def infer(options: InferOptions, context: Context) -> InferredLimits:
    workspace = context.workspace
    with context.listener.working("inferring"):
        inputs = LimitInputs.read(options.inputs, choose_profile(workspace, options.backend))
        profile = _backend_of(inputs, workspace, options.backend, has_out=bool(options.out))
        file = options.out or context.required_workspace("--out").limits(profile.name)
        found = infer_limits(inputs, file, profile, lambda: _target_at_hand(workspace, options))
    context.listener.warn(found.warnings)
    return found
