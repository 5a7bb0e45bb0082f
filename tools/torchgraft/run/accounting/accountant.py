"""Adds to a run what its account needs: upstream's CUDA tests, and the tests that it never collected."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from torchgraft.ids import TestId
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.report.account import NOT_REACHED, is_api_suite, skip_reason
from torchgraft.report.results import FAILURES, Outcome, Result, Uncollected
from torchgraft.run.accounting.files import FileAccount
from torchgraft.run.accounting.reading import skimmed
from torchgraft.run.accounting.written import WrittenTests, content_of
from torchgraft.run.request import RunRequest
from torchgraft.run.selection import FileChoice


def _matches_keyword(expression: str, test_id: str) -> bool:
    """Reads an expression as pytest's `-k` does, for a test that pytest has never seen."""

    def value(word: re.Match[str]) -> str:
        is_operator = word[0] in ("and", "or", "not")
        return word[0] if is_operator else str(word[0].lower() in test_id.lower())

    try:  # all that is left of the user's text is True, False, operators and brackets
        return bool(eval(re.sub(r"[^\s()]+", value, " ".join(expression.split())) or "True"))
    except (SyntaxError, TypeError):
        return True


class Accountant:
    """Reads a file's source when the file is first asked about."""

    def __init__(self, request: RunRequest, choices: Mapping[str, FileChoice]) -> None:
        self._request, self.choices = request, choices
        self._device_type = request.profile.device_type
        self._file = cache(self._read)

    @cached_property
    def _trees(self) -> tuple[WrittenTests, WrittenTests]:
        """The adapted tests and upstream's. A folder that `apply` did not write is its own upstream."""
        tree = self._request.tree
        upstream = AdaptedTree(tree).upstream
        if upstream and upstream.is_dir():
            return WrittenTests(tree), WrittenTests(upstream)
        own = WrittenTests(tree, self._device_type.replace("cpu", "cuda"))
        return own, own

    def _read(self, path: str) -> FileAccount:
        own, upstream = (each.classes(path) for each in self._trees)
        return FileAccount(path, own, {} if is_api_suite(path) else upstream, self._device_type)

    def marked(self, result: Result) -> Result:
        """Returns the result with `on_cuda`."""
        if result.id == result.path:
            return result
        is_upstreams = not is_api_suite(result.path)
        return replace(result, on_cuda=is_upstreams and self._file(result.path).on_cuda(result))

    def _selected(
        self, path: str, account: FileAccount, found: Iterable[Uncollected]
    ) -> list[Uncollected]:
        request, tests = self._request, {TestId.parse(each.id).name: each for each in found}
        names = self.choices[path].pick(list(tests), self._device_type)[0] if tests else []
        chosen = [
            tests[name] for name in names if _matches_keyword(request.keyword, tests[name].id)
        ]
        if wanted := request.hw_classification:
            return [t for t in chosen if account.classification(TestId.parse(t.id)) in wanted]
        return chosen

    def beside(self, path: str, collected: Sequence[str]) -> list[Uncollected]:
        """Returns the selected tests that a file did not yield."""
        account = self._file(path)
        return self._selected(path, account, account.uncollected(collected))

    def behind(self, result: Result) -> list[Uncollected]:
        """Returns the selected tests of a file that yielded none, and has this result."""
        path, account = result.path, self._file(result.path)
        reason = skip_reason(result)
        if result.outcome in FAILURES:
            reason = f"its file cannot be imported: {reason}"
        # The source says more than the worker could.
        is_empty = result.message.startswith("it yields no test:")
        written = list(account.uncollected((), "" if is_empty else reason))
        if not written and (not is_empty or b"run_tests" in content_of(self._request.tree / path)):
            return [Uncollected(path, reason)]  # its tests are made as it is imported
        found = self._selected(path, account, written)
        names = [TestId.parse(each.id).name for each in written]
        unmatched = self.choices[path].pick(names, self._device_type)[1]
        return [*found, *(Uncollected(str(selector), reason) for selector in unmatched)]

    def unrun(self, test_ids: Iterable[str]) -> list[Uncollected]:
        """Returns the collected tests that a stopped run never came to."""
        results = (self.marked(Result(each, Outcome.SKIPPED)) for each in test_ids)
        return [Uncollected(each.id, NOT_REACHED, each.on_cuda) for each in results]

    def unreached(self, path: str) -> list[Uncollected]:
        """Returns the selected tests of a file that a stopped run never began. Nobody waits for a parse."""
        classes = skimmed(content_of(self._request.tree / path)).classes
        upstream = {} if is_api_suite(path) else classes
        account = FileAccount(path, classes, upstream, self._device_type)
        return self._selected(path, account, account.uncollected((), NOT_REACHED))
