"""Describes a migration, as the text of its pull request."""

from collections.abc import Iterator

from torchgraft.report.markdown import bullets, code, plain
from torchgraft.upgrade.migrating.results import Migration, Verdict

SET_ASIDE = ".rejected"
_SHOWN = 40
_MEANINGS = {
    Verdict.NEEDLESS: "no patch is needed",
    Verdict.RULES: "the rules do it",
    Verdict.PREAMBLE: "the rules and the shared preamble do it",
    Verdict.REMAINDER: "a hand edit stays",
}


def _tests(done: Migration) -> Iterator[str]:
    yield f"The rules free {done.freed:,} CUDA tests, and move {done.moved:,} CPU tests to the device."
    if not (runs := done.runs):
        yield "No test was run, so nothing is proved. To prove it, add `--python PY --backend NAME`."
        return
    gained, lost, failing = (
        len({test for file in done.files for test in getattr(file, kind)})
        for kind in ("gained", "lost", "failing")
    )
    where = f"{code(runs.backend)}" + ", which is simulated and no hardware" * runs.simulated
    yield (
        f"Both trees were run on {where}. That proves {sum(f.proved for f in done.files):,} of the "
        f"{len(done.files):,} patches. Tests that pass on the device: {runs.before:,} before, and "
        f"{runs.after:,} now. {gained:,} gained, {lost:,} lost."
    )
    if failing:
        yield f"Tests that did not run before, and fail now: {failing:,}."


def _sections(done: Migration) -> dict[str, list[str]]:
    files = done.files
    kept = sorted((f for f in files if f.lines_left and not f.error), key=lambda f: -f.lines_left)
    return {
        f"Patches that do not apply, set aside as *{SET_ASIDE}": [
            f"{code(f.patch)}: {plain(f.error)}" for f in files if f.error
        ],
        "Tests that are lost": list(dict.fromkeys(code(test) for f in files for test in f.lost)),
        "Hand edits that weaken a test": [
            code(f"{each.path}:{each.file_line} {each.test or ''}") + f": {plain(each.message)}"
            for each in done.weakened
        ],
        "Tests that the rules would have lost, and so stay as they were": list(
            dict.fromkeys(code(test) for f in files for test in f.kept_for)
        ),
        "The shared preamble": [
            f"{code(text)} in {count:,} files" for text, count in done.preamble.items()
        ],
        "Edits that several files share, now stated once": [
            f"{code(each.find)} becomes {code(each.replace) or 'nothing'} in {count:,} files"
            for each, count in done.substitutions.items()
        ],
        "Capabilities that the profile now states, as the patches let their tests run": [
            code(name) for name in done.capabilities
        ],
        "Hand edits that stay, the largest first": [
            f"{code(f.patch)}: {f.lines_left:,} changed lines, was {f.lines:,}"
            + (f" ({plain(f.reason)})" if f.reason else "")
            for f in kept
        ],
    }


def migration_markdown(done: Migration) -> Iterator[str]:
    files, counts = done.files, done.counts()
    replaced = len(files) - counts[Verdict.REMAINDER]
    before, after = sum(f.lines for f in files), sum(f.lines_left for f in files)
    yield from (f"# Replace the hand patches for {plain(done.release)} with rules", "")
    yield (
        f"Hand patches deleted: {replaced:,} of {len(files):,}. Changed lines that are kept by hand: "
        f"{before:,} before, and {after:,} now."
    )
    yield from ("", "| verdict | patches | meaning |", "|---|--:|---|")
    yield from (f"| {each} | {counts[each]:,} | {_MEANINGS[each]} |" for each in Verdict)
    yield from ("", *_tests(done), "")
    for title, items in _sections(done).items():
        if items:
            yield from (f"## {plain(title)} ({len(items):,})", "", *bullets(items, _SHOWN))
