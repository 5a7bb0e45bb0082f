"""Finds results on disk, and joins the shards of one run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.begun_run import read_begun_run
from torchgraft.report.fingerprint import SELECTION, differing, named, whole_fingerprint
from torchgraft.report.results import (
    FAILURES,
    RESULTS_NAME,
    LimitUse,
    Result,
    Run,
    Setting,
    read_results,
)
from torchgraft.report.results_folder import HISTORY_NAME
from torchgraft.report.triage import TRIAGE_FOLDER, TRIAGE_NAME, read_triage
from torchgraft.upstream.builds import INSTALLED

RERUN_NAME = "results-rerun.json"
_LONGEST_PAUSE = timedelta(hours=12)  # between the shards of one run
_PLAN = "how they divide the work"


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count) <= 10_000):
        raise TorchgraftError(f"{text!r} is no shard. Write I/N with I from 1 to N, as in 1/4.")
    return int(index), int(count)


def shard_suffix(shard: str) -> str:
    return "-shard-{}-of-{}".format(*parse_shard(shard)) if shard else ""


def results_name(shard: str) -> str:
    return f"results{shard_suffix(shard)}.json"


def newest_shards(files: Collection[Path]) -> list[Path]:
    """Returns the newest file alone, or with all shards of its count."""
    newest = max(files, key=lambda path: path.stat().st_mtime_ns, default=Path())
    count = newest.stem.rpartition("-of-")[2]
    return sorted(path for path in files if path.stem.rpartition("-of-")[2] == count)


def _in_folder(folder: Path) -> list[Path]:
    """Returns the newest run's files: one, or all shards of its count.

    A killed run left a journal.
    """
    found = {
        path.stem: path
        for suffix in (".jsonl", ".json")
        for pattern in ("results", "results-shard-*-of-*")
        for path in folder.glob(pattern + suffix)
    }
    if not found:
        raise TorchgraftError(f"{folder} holds no {RESULTS_NAME}. Run tests, or name its folder.")
    return newest_shards(found.values())


def _read(path: Path) -> Run:
    if path.suffix != ".jsonl":
        return read_results(path)
    begun = read_begun_run(path)
    tests = list(begun.tests.values())
    return Run(begun.setting, tests, incomplete="the run did not end", sources=begun.sources)


def _joined_limits(runs: Iterable[Run]) -> list[LimitUse]:
    joined: dict[str, LimitUse] = {}
    for use in (use for run in runs for use in run.limits):
        joined[use.name] = joined[use.name].plus(use) if use.name in joined else use
    return list(joined.values())


def _differences(one: Setting, other: Setting) -> str:
    """Lists in words what keeps two shards from being joined, if anything does."""
    ours, theirs = (
        whole_fingerprint(each) | {SELECTION: " ".join(each.selection), _PLAN: each.plan}
        for each in (one, other)
    )
    parts = differing(ours, theirs, but=[INSTALLED])
    # Most other differences change the plan too.
    return named([part for part in parts if part != _PLAN] or parts, ours, theirs)


def _outdated_shards(runs: dict[Path, Run]) -> Iterator[str]:
    """Yields a doubt about each shard that is much older than the next.

    The last night's file may stand where a machine has failed, and its fingerprint may fit.
    """
    dated = {path: run for path, run in runs.items() if run.setting.began}
    began = {path: datetime.fromisoformat(run.setting.began) for path, run in dated.items()}
    for earlier, later in pairwise(sorted(dated, key=began.__getitem__)):
        ended = began[earlier] + timedelta(seconds=dated[earlier].seconds)
        if began[later] - ended > _LONGEST_PAUSE:
            yield f"{earlier} is of {ended:%Y-%m-%d %H:%M}, long before {later}. Run it again."


def missing_shards(shards: dict[Path, Setting], noun: str, plural: str, advice: str) -> list[str]:
    """Returns each missing shard as I/N. Refuses files that are not shards of one run or matrix."""
    (first_path, first), *_ = shards.items()
    indices: dict[int, Path] = {}
    for path, setting in shards.items():
        if not setting.shard:
            raise TorchgraftError(f"{path} is no shard. To compare two {plural}, pass --compare.")
        index, count = parse_shard(setting.shard)
        if difference := _differences(setting, first):
            raise TorchgraftError(
                f"{path} and {first_path} are not shards of one {noun}: "
                f"they differ in {difference}. {advice}"
            )
        if indices.setdefault(index, path) != path:
            raise TorchgraftError(f"{path} and {indices[index]} are both shard {index}/{count}.")
    return [f"{index}/{count}" for index in range(1, count + 1) if index not in indices]


def _joined(runs: dict[Path, Run]) -> Run:
    advice = "Run the older one again, and give every shard the same arguments and --durations."
    missing = missing_shards({path: r.setting for path, r in runs.items()}, "run", "runs", advice)
    first = next(iter(runs.values()))
    tests: dict[str, Result] = {}
    for run in runs.values():
        for test in run.tests:
            # Each shard of a split file reports a fault of the whole file.
            if test.id not in tests or test.outcome in FAILURES:
                tests[test.id] = test
    gaps = [f"shard {', '.join(missing)} is missing"] if missing else []
    gaps += [f"shard {r.setting.shard}: {r.incomplete}" for r in runs.values() if r.incomplete]
    lists = [run.uncollected for run in runs.values()]
    uncollected = {test.id: test for each in lists for test in each or ()}
    recipe = replace(first.setting.recipe, shard="") if first.setting.recipe else None
    whole = Run(
        setting=replace(first.setting, shard="", recipe=recipe),
        tests=sorted(tests.values(), key=lambda test: test.path),
        seconds=max(run.seconds for run in runs.values()),
        incomplete="; ".join(gaps),
        stale_expectations=sorted({entry for r in runs.values() for entry in r.stale_expectations}),
        warnings=sorted({warning for run in runs.values() for warning in run.warnings}),
        bad_devices=[device for run in runs.values() for device in run.bad_devices],
        limits=_joined_limits(runs.values()),
        sources={path: each for run in runs.values() for path, each in run.sources.items()},
        doubts=sorted({doubt for run in runs.values() for doubt in run.doubts}),
        uncollected=None if None in lists else list(uncollected.values()),
    )
    return (
        whole if gaps else whole.with_doubts([*whole.idle_device_doubts(), *_outdated_shards(runs)])
    )


def results_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]


def refuse_to_overwrite(out: Path, inputs: Iterable[Path]) -> None:
    """Refuses to write a report over its own inputs, or over the other runs kept beside them."""
    for file in results_files(inputs) if out.exists() else ():
        kept = [file, *file.parent.glob("results*.json*"), *file.parent.glob("previous-results*")]
        kept.append(file.with_name(HISTORY_NAME))
        if any(path.exists() and path.samefile(out) for path in kept):
            raise TorchgraftError(f"{out} holds the results of a run. Give --out another name.")


def with_stored_triage(run: Run, paths: Sequence[Path]) -> Run:
    """Returns the run with the triage that lies beside its results, if that is about this very run."""
    stored = results_files(paths)[0].parent / TRIAGE_FOLDER / TRIAGE_NAME
    triage = read_triage(stored) if stored.is_file() else None
    return replace(run, triage=triage) if triage and triage.run == run.fingerprint else run


def load_run(paths: Sequence[Path]) -> Run:
    """Reads one run from results files or their folders. A missing shard makes it incomplete."""
    runs = {path: _read(path) for path in results_files(paths)}
    only = next(iter(runs.values()))
    return only if len(runs) == 1 and not only.setting.shard else _joined(runs)
