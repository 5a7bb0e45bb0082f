"""A review for a terminal, for GitHub's annotations, and as SARIF."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from torchgraft.report.findings import SEVERITIES, Finding, Review, Severity

_SARIF_LEVELS = {
    Severity.CRITICAL: "error",
    Severity.HIGH: "error",
    Severity.MEDIUM: "warning",
    Severity.LOW: "note",
}
_ANNOTATION_LEVELS = {**_SARIF_LEVELS, Severity.LOW: "notice"}
_PLACES_SHOWN = 5
WORDS: dict[str, dict[str, str]] = {
    "en": {
        **{severity: severity for severity in SEVERITIES},
        "when": "When",
        "instead": "Suggestion",
        "none": "No findings in {files} file{s}.",
        "some": "{counts} in {files} file{s}.",
        "alone": "{count} patches were reviewed alone, without their upstream files, so some checks did not run.",
        "one alone": "1 patch was reviewed alone, without its upstream file, so some checks did not run.",
        "confirmed": "The test fails on the simulator.",
        "unconfirmed": "The test passes on the simulator.",
        "seen": "Confirmed",
        "also": "Also at",
        "more": "Not shown on a line:",
    },
    "zh": {
        **dict(zip(SEVERITIES, ("严重", "高", "中", "低"), strict=True)),
        "when": "触发条件",
        "instead": "建议",
        "none": "{files} 个文件中未发现问题。",
        "some": "{files} 个文件中发现：{counts}。",
        "alone": "{count} 个补丁缺少上游文件，仅检视了补丁本身，部分检查未运行。",
        "one alone": "1 个补丁缺少上游文件，仅检视了补丁本身，部分检查未运行。",
        "confirmed": "该测试在模拟器上失败。",
        "unconfirmed": "该测试在模拟器上通过。",
        "seen": "已确认",
        "also": "同样出现在",
        "more": "未能标注到具体行的问题：",
    },
}


def summary_lines(review: Review, lang: str) -> Iterator[str]:
    words, found = WORDS[lang], Counter(finding.severity for finding in review.findings)
    counts = ", ".join(
        f"{found[severity]} {words[severity]}" for severity in SEVERITIES if found[severity]
    )
    if review.alone:
        yield words["one alone" if len(review.alone) == 1 else "alone"].format(
            count=len(review.alone)
        )
    yield words["some" if counts else "none"].format(
        counts=counts, files=review.files, s="" if review.files == 1 else "s"
    )


def first_few(names: list[str], most: int) -> str:
    """Lists the first names, and says how many more there are."""
    shown, rest = ", ".join(names[:most]), len(names) - most
    return f"{shown} (+{rest})" if rest > 0 else shown


def _other_places(finding: Finding) -> Iterator[tuple[str, int]]:
    for each in finding.also:
        line = each["patch_line"] if each["patch"] else each["line"]
        yield str(each["patch"] or each["path"]), line if isinstance(line, int) else 1


def further_lines(finding: Finding, lang: str) -> Iterator[str]:
    """What a run showed of it, and its other places."""
    words = WORDS[lang]
    if finding.seen:
        yield f"{words['seen']}: {finding.seen}"
    elif finding.confirmed is not None and not finding.check.startswith("test-"):
        yield words["confirmed" if finding.confirmed else "unconfirmed"]
    if places := [f"`{file}:{line}`" for file, line in _other_places(finding)]:
        yield f"{words['also']}: {first_few(places, _PLACES_SHOWN)}"


def review_lines(review: Review, lang: str) -> Iterator[str]:
    words = WORDS[lang]
    for each in review.findings:
        where = f" ({each.test})" if each.test else ""
        yield f"{each.file}:{each.file_line}: {words[each.severity]} [{each.check}]{where} {each.message}"
        if each.code:
            yield f"    | {each.code}"
        yield f"    {words['when']}: {each.trigger}"
        if each.suggestion is not None:
            yield f"    {words['instead']}: {each.suggestion.removeprefix('+').strip()}"
        yield from (f"    {line}" for line in further_lines(each, lang))
    yield from review.notes
    yield from summary_lines(review, lang)


def _escaped(text: str, more: str = "") -> str:
    return "".join(f"%{ord(letter):02X}" if letter in f"%\r\n{more}" else letter for letter in text)


def annotation_lines(review: Review, lang: str) -> Iterator[str]:
    for each in review.findings:
        level = _ANNOTATION_LEVELS[each.severity]
        place = f"file={_escaped(each.file, ':,')},line={each.file_line},title={each.check}"
        text = f"{each.message}\n{WORDS[lang]['when']}: {each.trigger}"
        yield f"::{level} {place}::{_escaped(text)}"
    yield from summary_lines(review, lang)


def _sarif_place(file: str, line: int) -> dict[str, Any]:
    artifact = {"uri": quote(file, errors="replace")}
    return {"artifactLocation": artifact, "region": {"startLine": line}}


def _sarif_result(finding: Finding) -> dict[str, Any]:
    place = _sarif_place(finding.file, finding.file_line)
    result = {
        "ruleId": finding.check,
        "level": _SARIF_LEVELS[finding.severity],
        "message": {"text": f"{finding.message}\n{finding.trigger}"},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"torchgraft/v1": finding.fingerprint},
        "properties": {"severity": finding.severity},
    }
    if finding.also:
        result["relatedLocations"] = [
            {"id": number, "physicalLocation": _sarif_place(file, line)}
            for number, (file, line) in enumerate(_other_places(finding))
        ]
    if finding.suggestion is not None:
        artifact = place["artifactLocation"]
        change = {
            "deletedRegion": {"startLine": finding.file_line},
            "insertedContent": {"text": finding.suggestion},
        }
        result["fixes"] = [
            {"artifactChanges": [{"artifactLocation": artifact, "replacements": [change]}]}
        ]
    return result


def sarif(review: Review, checks: Mapping[str, str], version: str) -> dict[str, Any]:
    """`checks` has each check's explanation."""
    rules = [
        {"id": name, "shortDescription": {"text": text.partition("\n")[0]}}
        for name, text in checks.items()
    ]
    notes = [{"message": {"text": line}} for line in summary_lines(review, "en")]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": {"name": "torchgraft", "version": version, "rules": rules}},
                "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
                "results": list(map(_sarif_result, review.findings)),
            }
        ],
    }
