"""Places hunks by one rule: a line number counts only in the file that it was made for.

1. If the diff was made for this version of the file, its line numbers hold.
2. If it was made for the file before other patches changed it, they are followed through those.
3. In any other version, a hunk must have just one possible place.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from torchgraft.patching.diffs.model import ADDED, Hunk, PatchError, UnclearPlace
from torchgraft.patching.placing.doubts import MOST_SHOWN, Doubt, Doubts
from torchgraft.patching.placing.fits import (
    Fit,
    best_fits,
    fit_at,
    heading_scope,
    is_within,
    only_appends,
    removed_rows,
)
from torchgraft.patching.placing.version import Version

_MOST_DOUBTS = 20
Outcome = Fit | Doubt


def _no_fit(hunk: Hunk, version: Version) -> Doubt:
    done = hunk.reversed()
    if (row := next(version.find(done.old_lines), None)) is not None:
        return Doubt(f"is applied already, near line {row + 1}")
    heading = hunk.heading.decode(errors="replace")
    if starts := [fit.start for fit in best_fits(hunk, version, None, MOST_SHOWN) if heading]:
        return Doubt(f"was made for `{heading}`, and fits only", starts)
    return Doubt(f"does not fit at line {hunk.old_start + 1}")


def _in_own_version(hunk: Hunk, version: Version) -> Outcome:
    """Places a hunk in its own version. If changed by hand, it may have a wrong number or heading."""
    stated = fit_at(hunk, version, hunk.old_start)
    if stated and not stated.fuzz:
        return stated
    fits = best_fits(hunk, version, None, MOST_SHOWN)
    if len(fits) > 1:
        fits = best_fits(hunk, version, heading_scope(hunk, version), MOST_SHOWN) or fits
    if stated in fits:
        return stated or fits[0]
    is_done = fits and fits[0].fuzz and any(True for _ in version.find(hunk.reversed().old_lines))
    if is_done or not fits:
        return _no_fit(hunk, version)
    return fits[0] if len(fits) == 1 else Doubt("could belong", [fit.start for fit in fits])


def _candidates(hunks: Sequence[Hunk], version: Version) -> list[Outcome]:
    """Finds a place for each hunk. Hunks that are alike need one each, and may take them in any order."""
    alike: dict[object, list[int]] = {}
    for index, hunk in enumerate(hunks):
        key = (hunk.heading, *((line.mark, line.text) for line in hunk.lines))
        alike.setdefault(key, []).append(index)
    searches = []
    for indices in alike.values():
        hunk = hunks[indices[0]]
        fits = best_fits(hunk, version, heading_scope(hunk, version), len(indices) + MOST_SHOWN)
        searches.append((indices, hunk, fits))
    found: dict[int, Outcome] = {}
    taken: set[int] = set()  # a line that one hunk must remove is not there for another
    for indices, hunk, fits in sorted(searches, key=lambda each: len(each[2]) - len(each[0])):
        is_complete = len(fits) < len(indices) + MOST_SHOWN
        free = [fit for fit in fits if not (is_complete and taken & removed_rows(hunk, fit))]
        if len(free) == len(indices):
            found |= zip(indices, free, strict=True)
            taken.update(*(removed_rows(hunk, fit) for fit in free))
        else:
            starts = [fit.start for fit in fits[:MOST_SHOWN]]
            doubt = Doubt("could belong", starts) if fits else _no_fit(hunk, version)
            found |= dict.fromkeys(indices, doubt)
    return [found[index] for index in range(len(hunks))]


def _in_other_version(hunks: Sequence[Hunk], version: Version) -> list[Outcome]:
    outcomes = _candidates(hunks, version)
    placed = [(h, fit) for h, fit in zip(hunks, outcomes, strict=True) if isinstance(fit, Fit)]
    doubts, offset = Doubts(version, placed), 0
    for index, (hunk, fit) in enumerate(zip(hunks, outcomes, strict=True)):
        if not isinstance(fit, Fit):
            continue
        doubt = doubts.about(hunk, fit, heading_scope(hunk, version), offset)
        is_at_end = fit.rows and fit.rows[-1] + 1 >= len(version.lines)
        if only_appends(hunk) and not (doubt or is_at_end):
            doubt = Doubt("was made for the end of the file, and fits only", [fit.start])
        outcomes[index], offset = doubt or fit, fit.start - hunk.old_start
    return outcomes


def _followed(hunk: Hunk, outcome: Outcome, later: Sequence[Version]) -> Outcome:
    """Follows a hunk's place from the version that it was made for, through each later one."""
    if isinstance(outcome, Doubt) or not later:
        return outcome
    row = outcome.start + hunk.context[0]
    for version in later:
        row = version.followed(row)
    start, done = row - hunk.context[0], hunk.reversed()
    added = sum(line.mark == ADDED for line in hunk.lines)
    fit = fit_at(hunk, later[-1], start)
    is_done = any(later[-1].has_at(start - n, done.old_lines) for n in range(added + 1))
    if is_done and (not fit or len(done.old_lines) > len(hunk.old_lines)):
        return Doubt(f"is applied already, near line {row + 1}")
    return fit or Doubt(f"does not fit at line {start + 1}, which an earlier patch has changed")


def _is_as_stated(hunk: Hunk, version: Version) -> bool:
    if not version.has_at(hunk.old_start, hunk.old_lines):
        return False
    return is_within(hunk.old_start, heading_scope(hunk, version))


def _by_line_numbers(hunks: Sequence[Hunk], history: list[Version]) -> list[Outcome] | None:
    """Places a diff with no `index` line, which may be for any version that it fits just as it says."""
    rows: set[tuple[int, ...]] = set()
    stated = tuple(hunk.old_start + hunk.context[0] for hunk in hunks)
    newest = None
    for age in reversed(range(len(history))):
        rows = {tuple(map(history[age].followed, each)) for each in rows}
        if all(_is_as_stated(hunk, history[age]) for hunk in hunks):
            rows, newest = {*rows, stated}, age
    if newest is None or len(rows) > 1:
        return None
    later = history[:newest][::-1]
    return [_followed(h, _in_own_version(h, history[newest]), later) for h in hunks]


def _outcomes(hunks: Sequence[Hunk], version: Version, made_for: str) -> list[Outcome]:
    history = version.history()
    is_stated = bool(made_for.strip("0"))
    ages = (age for age, each in enumerate(history) if is_stated and each.blob.startswith(made_for))
    if (age := next(ages, None)) is None and is_stated:
        return _in_other_version(hunks, version)
    if age is not None:
        there = [_in_own_version(hunk, history[age]) for hunk in hunks]
        # A patch that was moved onto another by hand has kept its old `index` line.
        if not age or all(isinstance(each, Fit) for each in there):
            later = history[:age][::-1]
            return [_followed(hunk, each, later) for hunk, each in zip(hunks, there, strict=True)]
    return _by_line_numbers(hunks, history) or _in_other_version(hunks, version)


def _message(number: int, hunk: Hunk, doubt: Doubt, version: Version) -> str:
    names = (version.landmarks.name_at(start + hunk.context[0]) for start in doubt.starts)
    places = [
        f"at line {start + 1}" + (f" in {name}" if name else "")
        for start, name in zip(doubt.starts, names, strict=True)
    ]
    more = ", or further on" if len(places) >= MOST_SHOWN else ""
    return f"hunk {number} {doubt.cause} {', or '.join(places)}{more}".rstrip()


def place_hunks(
    hunks: Sequence[Hunk], version: Version, made_for: str, chosen: Mapping[int, int]
) -> list[Fit]:
    """Returns the place of every hunk, or raises PatchError.

    `made_for` is the hash in the `index` line.
    `chosen` has what a person decided: from the patch's line of a hunk's `@@` to a line of the file.
    """
    outcomes = _outcomes(hunks, version, made_for)
    for index, hunk in enumerate(hunks):
        if (line := chosen.get(hunk.header_line)) is not None:
            fit = fit_at(hunk, version, line - 1)
            outcomes[index] = fit or Doubt(f"does not fit at line {line}")
    found = ((n, each) for n, each in enumerate(outcomes) if isinstance(each, Doubt))
    if not (doubts := dict(islice(found, _MOST_DOUBTS))):
        return [each for each in outcomes if isinstance(each, Fit)]
    for index, doubt in doubts.items():
        if not doubt.starts:
            raise PatchError(_message(index + 1, hunks[index], doubt, version), hunk=index + 1)
    raise UnclearPlace(
        "; ".join(_message(n + 1, hunks[n], doubt, version) for n, doubt in doubts.items()),
        hunk=min(doubts) + 1,
        header_lines=[hunks[index].header_line for index in doubts],
    )
