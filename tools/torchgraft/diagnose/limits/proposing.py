"""Proposes the fewest limits that cover the faults seen, and names no other op or dtype."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from torchgraft.backends.dtypes import in_order
from torchgraft.diagnose.limits.evidence import ANY_STRIDES, Sighting
from torchgraft.report.results import Setting
from torchgraft.report.triage import fault_text
from torchgraft.run.limits.model import Limit, LimitKind

# From this many ops on, those that fail alike share one limit.
_OPS_THAT_SHARE_A_LIMIT = 10
_WHAT_OPS_DO = {
    LimitKind.UNSUPPORTED: "are refused",
    LimitKind.WRONG: "give wrong results",
    LimitKind.CRASH: "crash or hang",
    LimitKind.FALLBACK: "fall back to the CPU",
}


def seen_on(settings: Iterable[Setting]) -> str:
    places = dict.fromkeys(
        f"{'the simulated ' if each.simulated else ''}{each.device or each.backend} "
        f"with torch {each.torch}"
        for each in settings
    )
    return f" Seen on {' and on '.join(places)}." if places else ""


def _dtype_limit(dtype: str) -> Limit:
    reason = f"The device has no {dtype}."
    return Limit(f"no-{dtype}", LimitKind.UNSUPPORTED, reason, dtypes=(dtype,))


def _op_limit(op: str, kind: LimitKind, traits: tuple[str, ...], seen: list[Sighting]) -> Limit:
    if kind is LimitKind.FALLBACK:
        return Limit(f"{op}-{kind}", kind, f"{op} falls back to the CPU.", ops=(op,))
    dtypes = {each.dtype for each in seen}
    causes = sorted({each.cause for each in seen if each.cause})
    reason = f"{op} {', or '.join(map(fault_text, causes))}"
    is_strided = traits in ((ANY_STRIDES,), ("self is not contiguous",))
    if traits:
        reason += (
            ", for inputs that are not contiguous"
            if is_strided
            else f", when {' and '.join(traits)}"
        )
    return Limit(
        f"{op}-{kind}",
        kind,
        f"{reason}.",
        ops=(op,),
        # A call with no dtype takes a limit with none.
        dtypes=() if "" in dtypes else in_order(dtypes),
        contiguous=False if is_strided else None,
        when=() if is_strided else traits,
    )


def _shared(limits: list[Limit]) -> Iterator[Limit]:
    groups: dict[object, list[Limit]] = {}
    for limit in limits:
        groups.setdefault((limit.kind, limit.dtypes, limit.inputs), []).append(limit)
    for group in groups.values():
        if len(group) < _OPS_THAT_SHARE_A_LIMIT:
            yield from group
            continue
        first = group[0]
        name = "-".join((*first.dtypes[:2], "ops", first.kind))
        reason = f"These ops {_WHAT_OPS_DO[first.kind]}."
        yield replace(first, name=name, reason=reason, ops=tuple(each.ops[0] for each in group))


def propose_limits(sightings: Collection[Sighting]) -> list[Limit]:
    limits = list(map(_dtype_limit, in_order(each.dtype for each in sightings if not each.op)))
    own: list[Limit] = []
    # The widest faults come first, as their limits may cover the others.
    for count in sorted({len(each.traits) for each in sightings}):
        groups: dict[tuple[str, LimitKind, tuple[str, ...]], list[Sighting]] = {}
        for each in (each for each in sightings if len(each.traits) == count):
            if each.op and not any(map(each.is_covered_by, (*limits, *own))):
                groups.setdefault((each.op, each.kind, each.traits), []).append(each)
        own += (_op_limit(*key, seen) for key, seen in sorted(groups.items()))
    return [*limits, *_shared(own)]
