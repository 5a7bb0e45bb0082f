"""Holds what validating an API on a release found, and writes it as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from torchgraft.report.causes import first_line
from torchgraft.report.findings import Finding
from torchgraft.report.markdown import bullets, code, plain
from torchgraft.report.results import FAILURES, Outcome, Result, Setting
from torchgraft.source.translations import retold, translated
from torchgraft.target.torchgraft_target import messages
from torchgraft.target.torchgraft_target.questions import Grade

_SHOWN = 40


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ABSENT = "absent"  # this release does not have the API
    UNVALIDATED = "unvalidated"  # nothing failed, but no pass ran the API where it counts


@dataclass
class Evidence:
    api: str
    release: str
    versions: dict[str, str]
    setting: Setting | None = None  # None if nothing ran
    tests: list[Result] = field(default_factory=list)
    absent: bool = False
    patches: list[str] = field(default_factory=list)
    suite: str = ""
    spec: str = ""  # the one to fill in
    stand_ins: list[str] = field(default_factory=list)  # vendor code that did not really run
    faults: tuple[str, ...] = ()
    set_aside: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For each way in which the API was gutted, whether its suite failed.
    gutted: dict[str, bool] = field(default_factory=dict)
    grade: Grade = field(default_factory=Grade)  # of its suite
    device_independent: bool = False  # the API takes no tensor and no device

    @property
    def named_versions(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    @property
    def is_on_cpu(self) -> bool:
        return bool(self.setting and self.setting.backend == "cpu")

    @property
    def place(self) -> str:
        """Where the API must run for a pass to count: on the device, if it is seen to take tensors."""
        seen = {test.called for test in self.tests}
        if self.is_on_cpu:
            return messages.ON_CPU
        if seen & {messages.ON_DEVICE, messages.ON_CPU}:
            return messages.ON_DEVICE
        if messages.OFF_DEVICE in seen:
            return messages.NO_TENSOR if self.device_independent else messages.ON_DEVICE
        return messages.NO_TENSOR if messages.NO_TENSOR in seen else messages.UNSEEN

    @property
    def device_passes(self) -> int:
        """The number of passes in which the API itself ran in its `place`."""
        ran = [test for test in self.tests if test.outcome == Outcome.PASSED and test.called]
        if (place := self.place) == messages.UNSEEN:  # then gutting shows that the tests use it
            is_used = any(self.gutted.values())
            return sum(t.used_device or (is_used and t.called == place) for t in ran)
        return sum(place != messages.ON_DEVICE or test.called == place for test in ran)

    @property
    def verdict(self) -> Verdict:
        if self.absent:
            return Verdict.ABSENT
        failed = any(test.outcome in FAILURES and not test.simulator_limit for test in self.tests)
        if failed or any(finding.reaches("high") for finding in self.findings):
            return Verdict.FAILED
        return Verdict.PASSED if self.device_passes else Verdict.UNVALIDATED

    def as_json(self) -> dict[str, Any]:
        setting = vars(self.setting) if self.setting else {}
        return {
            "verdict": self.verdict,
            **{
                name: value
                for name, value in vars(self).items()
                if name not in ("setting", "grade")
            },
            **self.grade.as_json(),
            **{name: setting.get(name) for name in ("backend", "simulated", "device")},
            "tests": [test.as_json() for test in self.tests],
            "findings": [vars(finding) for finding in self.findings],
        }


def words_in(lang: str, page: str = "evidence") -> dict[str, str]:
    return translated(__file__, page, lang)


def _cell(text: str) -> str:
    return code(text).replace("|", "\\|")


def summary(evidence: Evidence, lang: str = "en") -> str:
    words = words_in(lang)
    if not (evidence.tests and evidence.setting):
        return words[evidence.verdict]
    outcomes = Counter(test.outcome for test in evidence.tests)
    counts = (words["count"].format(n, words[outcome]) for outcome, n in outcomes.most_common())
    ran, place = evidence.device_passes, evidence.place
    tally = words[f"ran {place}" if ran else f"never {place}"].format(words[", "].join(counts), ran)
    if ran == len(evidence.tests) and f"all {place}" in words:
        tally = words[f"all {place}"].format(ran)
    text = words[evidence.verdict] + words[": "] + tally
    return words["()"].format(text, words["simulated"]) if evidence.setting.simulated else text


def gutting_score(evidence: Evidence, lang: str = "en") -> str:
    words, ways = words_in(lang), evidence.gutted
    score = words["score"].format(sum(ways.values()), len(ways)) if ways else ""
    missed = words[", "].join(words[way] for way, is_noticed in ways.items() if not is_noticed)
    return words["missed"].format(score, missed) if missed else score


def grade_score(grade: Grade, lang: str = "en") -> str:
    words, kinds = words_in(lang), vars(grade).items()
    return words[", "].join(words[k].format(sum(v.values()), len(v)) for k, v in kinds if v)


def _facts(evidence: Evidence, lang: str) -> Iterator[tuple[str, str]]:
    words = words_in(lang)
    yield "versions", plain(evidence.named_versions)
    if setting := evidence.setting:
        kind = words["simulated" if setting.simulated else "real"]
        device = plain(setting.device or "CPU" * evidence.is_on_cpu)
        yield "device", words["()"].format(device, code(setting.backend) + words[", "] + kind)
        stood_in = words["stood in"].format(", ".join(map(code, evidence.stand_ins)))
        yield "stand-in", stood_in if evidence.stand_ins else words["False"]
        yield "faults", ", ".join(map(code, evidence.faults))
        yield "patches", ", ".join(map(code, evidence.patches))
        yield "suite", code(evidence.suite)
        yield "gutted", gutting_score(evidence, lang)
        yield "grade", grade_score(evidence.grade, lang)
        for kind, names in evidence.grade.missed().items():
            told = (words.get(name, name) if name in evidence.gutted else name for name in names)
            yield f"missed {kind}", ", ".join(map(code, told))
        count = len(evidence.findings)
        yield "review", words["findings"].format(count) if count else words["no findings"]
    yield from (("note", plain(retold(__file__, note, lang))) for note in evidence.notes)


def _section(evidence: Evidence, lang: str) -> Iterator[str]:
    words = words_in(lang)
    yield from (f"### {plain(evidence.release)}{words[': ']}{summary(evidence, lang)}", "")
    yield from (
        f"- {words[key]}{words[': ']}{text}" for key, text in _facts(evidence, lang) if text
    )
    yield ""
    if evidence.tests:
        yield from (words["head"], "|---|---|---|")
        for test in sorted(evidence.tests, key=lambda test: test.outcome not in FAILURES)[:_SHOWN]:
            result = f"{words[test.outcome]} {_cell(first_line(test.message))}".strip()
            yield f"| {_cell(test.id)} | {result} | {words[test.called or 'False']} |"
        yield ""
    if len(evidence.tests) > _SHOWN:
        yield from (words["more"].format(len(evidence.tests) - _SHOWN), "")
    if found := evidence.findings:
        places = [f"{code(f'{f.file}:{f.file_line}')} {words[f.severity]}" for f in found]
        yield from bullets(
            [at + words[": "] + plain(f.message) for at, f in zip(places, found, strict=True)]
        )
    if aside := evidence.set_aside:
        yield from (words["set aside"], "")
        told = {test: plain(retold(__file__, why, lang)) for test, why in aside.items()}
        yield from bullets([code(test) + words[": "] + why for test, why in told.items()])


def evidence_markdown(all_evidence: Sequence[Evidence], lang: str = "en") -> Iterator[str]:
    """Yields a table of APIs by release, then the details of each cell."""
    words = words_in(lang)
    cells = {(each.api, each.release): each for each in all_evidence}
    apis, releases = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    yield from (f"# {words['title']}", "")
    if any(each.setting and each.setting.simulated for each in all_evidence):
        yield from (f"**{words['notice']}**", "")
    yield f"| API | {' | '.join(map(plain, releases))} |"
    yield "|---" * (len(releases) + 1) + "|"
    for api in apis:
        row = (summary(cells[api, r], lang) if (api, r) in cells else "" for r in releases)
        yield f"| {code(api)} | {' | '.join(row)} |"
    yield ""
    if any(t.path.startswith("test/") and t.path != e.suite for e in all_evidence for t in e.tests):
        yield from (words["scope"], "")
    for api in apis:
        yield from (f"## {code(api)}", "")
        for release in (each for each in releases if (api, each) in cells):
            yield from _section(cells[api, release], lang)
