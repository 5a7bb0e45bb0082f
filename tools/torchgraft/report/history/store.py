"""`history.sqlite`: each run of a results folder, at about a byte for each test."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.account import Account
from torchgraft.report.night import KeptRun
from torchgraft.report.results import Outcome, Result, Run
from torchgraft.report.results_folder import HISTORY_NAME
from torchgraft.report.sameness import common_id, distinct, weight
from torchgraft.workspace.records import convert
from torchgraft.workspace.where import Where

HISTORY_VERSION = 1
# A test's byte is its place here, with these bits added. The order is part of the format.
STORED_OUTCOMES = (
    *(None, Outcome.PASSED, Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED),
    *(Outcome.TIMEOUT, Outcome.SKIPPED, Outcome.XFAILED, Outcome.XPASSED),
)
OUTCOME_BITS, USED_DEVICE, LEFT_DEVICE_IDLE = 15, 16, 32
_CODES = {outcome: code for code, outcome in enumerate(STORED_OUTCOMES)}
_DEVICE_BITS = {True: USED_DEVICE, False: LEFT_DEVICE_IDLE, None: 0}
_SECONDS_TO_WAIT_FOR_A_WRITER = 120
_LONGEST_GAP = 20_000  # in the numbers of rows
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS tests (number INTEGER PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    identity TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    time TEXT NOT NULL,
    facts TEXT NOT NULL,
    outcomes BLOB NOT NULL,
    sources BLOB NOT NULL,
    causes BLOB NOT NULL
);
PRAGMA user_version = {HISTORY_VERSION};
COMMIT;
"""


class DamagedHistory(TorchgraftError):
    """Some pages of the file cannot be read."""


@dataclass(frozen=True)
class StoredCause:
    summary: str
    op: str | None
    tests: list[int]


def _packed(value: object) -> bytes:
    return zlib.compress(json.dumps(value).encode())


def _identity(run: Run) -> str:
    """Returns a hash that is equal for a run in memory and for the same run read from its file."""
    setting = run.setting
    facts = (setting.backend, setting.began, round(run.seconds, 3), len(run.tests), run.fingerprint)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _kind(run: Run) -> str:
    return json.dumps([run.setting.backend, run.setting.device, run.setting.selection])


def _facts(run: Run) -> dict[str, Any]:
    """Returns what a row says of a run. `run` has each test once."""
    setting = run.setting
    same = ("backend", "simulated", "selection", "fingerprint")
    versions = ("release", "commit", "torch", "torch_commit", "vendor")
    return {name: getattr(setting, name) for name in (*same, *versions)} | {
        "chip": setting.device,
        "faults": setting.recipe.faults if setting.recipe else (),
        "limits": sorted(use.name for use in run.limits),
        "counts": run.counts(),
        "share": vars(Account(run).share) if setting.device_type != "cpu" else {},
    }


def _kept_run(number: int, time: str, facts: str) -> KeptRun:
    values = json.loads(facts)
    if not all(outcome in values["counts"] for outcome in Outcome):
        raise ValueError("a count is missing")
    # Version 1 tells the simulator only by its name.
    values.setdefault("simulated", values["backend"] == "sim")
    return convert(values, KeptRun, Where(HISTORY_NAME), number=number, time=time)


def _check_blobs(*blobs: bytes) -> None:
    """Raises zlib.error if a blob fails its checksum."""
    for blob in blobs:
        zlib.decompress(blob)


def stored_id(test_id: str, run: Run) -> str:
    """Spells a test's id alike for all releases, and escapes what SQLite cannot hold."""
    spelt = common_id(test_id, run.setting.device_type)
    return spelt if spelt.isascii() else spelt.encode(errors="backslashreplace").decode()


def code_of(test: Result) -> int:
    return _CODES[test.outcome] | _DEVICE_BITS[test.used_device]


def _weight_of(code: int) -> int:
    outcome = STORED_OUTCOMES[code & OUTCOME_BITS]
    return weight(outcome, bool(code & USED_DEVICE)) if outcome else -1


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.warnings: list[str] = []

    @cached_property
    def ids(self) -> list[str]:
        """The ids of all tests, by their number."""
        return [row[0] for row in self._database.execute("SELECT id FROM tests ORDER BY number")]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {test_id: number for number, test_id in enumerate(self.ids)}

    def _readable(self, rows: Iterable[Any], most: int | None = None) -> list[KeptRun]:
        """Converts rows to runs, and passes over damaged ones with a warning."""
        runs = []
        for number, time, facts, *blobs in rows:
            try:
                if blobs:
                    _check_blobs(*blobs)
                runs.append(_kept_run(number, time, facts))
            except (TorchgraftError, ValueError, TypeError, KeyError, zlib.error):
                self.warnings.append(f"Run {number} in the history is damaged, and is passed over.")
            if len(runs) == most:
                break
        return runs

    def runs(self) -> list[KeptRun]:
        """Returns all runs in the order in which they were kept, since a clock may be wrong."""
        query = "SELECT number, time, facts FROM runs ORDER BY number"
        return self._readable(self._database.execute(query))

    def up_to(self, run: Run, most: int) -> list[KeptRun]:
        """Returns the last runs of the same kind, ending with `run`, or none if that is not kept."""
        rows = self._database.execute(
            """SELECT other.number, other.time, other.facts, other.outcomes, other.sources,
                other.causes, own.number
            FROM runs own JOIN runs other USING (kind)
            WHERE own.identity = ? AND other.number <= own.number ORDER BY other.number DESC LIMIT ?""",
            (_identity(run), 2 * most),
        ).fetchall()
        runs = self._readable((row[:-1] for row in rows), most)
        return runs[::-1] if runs and runs[0].number == rows[0][-1] else []

    def _unpacked(self, column: str, run: KeptRun) -> bytes:
        query = f"SELECT {column} FROM runs WHERE number = ?"
        return zlib.decompress(self._database.execute(query, (run.number,)).fetchone()[0])

    def outcomes(self, run: KeptRun) -> bytes:
        """Returns a byte for each test, by its number. It is 0 if the run lacks that test."""
        return self._unpacked("outcomes", run).ljust(len(self.ids), b"\0")

    def outcomes_as_in(self, now: Run, run: KeptRun) -> bytes:
        """Returns `outcomes` with each test once. Earlier versions kept a test under each of its names."""
        codes = bytearray(self.outcomes(run))
        for number in (n for n, each in enumerate(self.ids) if "CUDA::" in each and codes[n]):
            if (own := self.numbers.get(stored_id(self.ids[number], now), number)) != number:
                codes[own], codes[number] = max(codes[own], codes[number], key=_weight_of), 0
        return bytes(codes)

    def sources(self, run: KeptRun) -> dict[str, str]:
        return dict(json.loads(self._unpacked("sources", run)))

    def causes(self, run: KeptRun) -> list[StoredCause]:
        return [StoredCause(*each) for each in json.loads(self._unpacked("causes", run))]

    def _numbered(self, ids: Sequence[str]) -> list[int]:
        new = list(enumerate(dict.fromkeys(i for i in ids if i not in self.numbers), len(self.ids)))
        self._database.executemany("INSERT INTO tests VALUES (?, ?)", new)
        self.numbers.update((test_id, number) for number, test_id in new)
        self.ids.extend(test_id for _, test_id in new)
        return [self.numbers[test_id] for test_id in ids]

    def _causes_of(self, run: Run) -> bytes:
        causes = []
        for cause in run.triage.causes if run.triage else ():
            numbers = (self.numbers.get(stored_id(test, run)) for test in cause.tests)
            causes.append((cause.summary, cause.op, [n for n in numbers if n is not None]))
        return _packed(causes)

    def add(self, run: Run, time: datetime | None = None) -> None:
        """Stores a run, or only its triage if it is stored already. `time` dates an undated run."""
        when = run.setting.began or (time or datetime.now(UTC)).isoformat(timespec="seconds")
        identity = _identity(run)
        tests = distinct(run.tests, run.setting.device_type)
        facts = _facts(replace(run, tests=list(tests.values())))
        with self._database:
            # The tests' numbers are read under the lock, as another run may be adding some.
            self._database.execute("BEGIN IMMEDIATE")
            for cached in ("ids", "numbers"):
                vars(self).pop(cached, None)
            numbers = self._numbered([stored_id(test, run) for test in tests])
            outcomes = bytearray(len(self.ids))
            for number, test in zip(numbers, tests.values(), strict=True):
                outcomes[number] = code_of(test)
            on_conflict = "UPDATE SET causes = excluded.causes" if run.triage else "NOTHING"
            packed = (zlib.compress(outcomes), _packed(run.sources), self._causes_of(run))
            self._database.execute(
                f"""INSERT INTO runs VALUES (
                    (SELECT number FROM runs WHERE identity = ?1), ?1, ?, ?, ?, ?, ?, ?
                ) ON CONFLICT DO {on_conflict}""",
                (identity, _kind(run), when, json.dumps(facts), *packed),
            )

    def restore(self, ids: Mapping[int, str], runs: Sequence[Any]) -> None:
        """Fills a new history with saved rows. A test whose id is lost is never compared again."""
        lengths = [max(ids, default=-1) + 1]
        for row in runs:
            with suppress(zlib.error, TypeError):
                lengths.append(len(zlib.decompress(row[5])))
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            tests = ((number, ids.get(number) or "") for number in range(max(lengths)))
            self._database.executemany("INSERT INTO tests VALUES (?, ?)", tests)
            self._database.executemany(
                "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", runs
            )

    def prune(self, keep: int) -> int:
        """Keeps that many runs of each kind. Returns how many it removed."""
        removed = self._database.execute(
            """DELETE FROM runs WHERE number IN (SELECT number FROM (
                SELECT number, row_number() OVER (PARTITION BY kind ORDER BY number DESC) age
                FROM runs
            ) WHERE age > ?)""",
            (keep,),
        ).rowcount
        self._database.execute("VACUUM")
        return removed


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, _SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None)
    database.text_factory = lambda text: text.decode(errors="replace")
    return database


@contextmanager
def open_history(folder: Path) -> Iterator[History]:
    """Opens or creates a folder's history. A kill or a full disk costs only one transaction."""
    path = folder / HISTORY_NAME
    try:
        with closing(_connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > HISTORY_VERSION:
                raise TorchgraftError(f"{path} is of format {version}. Update torchgraft.")
            if not version:
                database.executescript(_SCHEMA)
            yield History(database)
    except (sqlite3.Error, zlib.error) as error:
        is_damaged = getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")
        raise (DamagedHistory if is_damaged else TorchgraftError)(f"{path}: {error}.") from error


def _rows_that_can_be_read(database: sqlite3.Connection, table: str) -> Iterator[Any]:
    """Yields a damaged table's rows one by one, as a scan would end at the first bad page."""
    misses = 0
    for number in count():
        row = None
        with suppress(sqlite3.DatabaseError):
            row = database.execute(f"SELECT * FROM {table} WHERE number = ?", (number,)).fetchone()
        misses = 0 if row else misses + 1
        if misses > _LONGEST_GAP:
            return
        yield from [row] if row else ()


def rebuild(folder: Path) -> str:
    """Makes a new history of all that can be read of a damaged one. Returns a warning."""
    path = folder / HISTORY_NAME
    with closing(_connect(path)) as old:
        ids = dict(_rows_that_can_be_read(old, "tests"))
        runs = list(_rows_that_can_be_read(old, "runs"))
    kept = path.with_name(f"damaged-{datetime.now(UTC):%Y%m%dT%H%M%S}-{HISTORY_NAME}")
    path.rename(kept)
    with open_history(folder) as history:
        history.restore(ids, runs)
    return (
        f"The history was damaged. {len(runs):,} of its runs were saved, and it is kept as {kept}."
    )
