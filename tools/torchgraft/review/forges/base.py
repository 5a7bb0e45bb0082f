"""What a review needs of a forge, and the HTTP that all of them share."""

import base64
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar
from urllib.parse import quote

import httpx

from torchgraft.errors import TorchgraftError

_PAGE, _MOST_PAGES = 100, 100
_TRIES, _LONGEST_WAIT = 4, 120.0


class Refused(TorchgraftError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class ChangedFile:
    path: str
    old_path: str | None  # None if it is new
    lines: frozenset[int]  # those that the diff shows, and that can take a comment
    diff: str = ""  # a forge leaves it out if it is large
    sha: str = ""  # of its new content


@dataclass(frozen=True)
class Comment:
    body: str
    path: str = ""
    line: int = 0
    address: str = ""  # where to change or delete it


def _shown_lines(diff: str) -> frozenset[int]:
    headers = re.findall(r"(?m)^@@ -\S+ \+(\d+)(?:,(\d+))? @@", diff)
    return frozenset(
        n for start, size in headers for n in range(int(start), int(start) + int(size or 1))
    )


def _wait(response: httpx.Response, attempt: int) -> float | None:
    """How long a rate limit, or a passing fault, asks for."""
    headers = response.headers
    if response.status_code in (403, 429):
        if headers.get("retry-after", "").isdecimal():
            return float(headers["retry-after"])
        reset = headers.get("x-ratelimit-reset", "")
        if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return max(1.0, float(reset) - time.time())
        is_rate_limit = response.status_code == 429 or "rate limit" in response.text.lower()
        return 60.0 if is_rate_limit else None
    # A write that failed with 5xx may have happened all the same, so only reads are repeated.
    if response.status_code >= 500 and response.request.method == "GET":
        return float(2**attempt)
    return None


class Forge(ABC):
    name: ClassVar[str]
    host: ClassVar[str]
    public_api: ClassVar[str]
    api_path: ClassVar[str]  # on a server of one's own
    token_variable: ClassVar[str]
    has_suggestions: ClassVar[bool]

    def __init__(self, api: str, repository: str, number: int) -> None:
        self.repository, self.pull = f"/repos/{repository}", f"/repos/{repository}/pulls/{number}"
        self.number = number
        self._token = os.environ.get(self.token_variable, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise TorchgraftError(f"{self.token_variable} holds characters that no token has.")
        headers = {"Accept": "application/json", "User-Agent": "torchgraft"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        # No redirect is followed, so the token goes to this address and to no other.
        self._client = httpx.Client(
            base_url=api, headers=headers, timeout=60, follow_redirects=False
        )
        pull = self.request("GET", self.pull)
        try:
            self.head, self.base = pull["head"]["sha"], pull["base"]["sha"]
            self.branch = pull["base"]["ref"]
        except (KeyError, TypeError) as error:
            raise TorchgraftError(f"{api}{self.pull} is no pull request of {self.name}.") from error

    def _hidden(self, text: str) -> str:
        return text.replace(self._token, "***") if self._token else text

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        for attempt in count():
            try:
                response = self._client.request(method, path, **options)
            except httpx.HTTPError as error:
                raise TorchgraftError(
                    self._hidden(f"{self._client.base_url} does not answer: {error}")
                ) from None
            wait = _wait(response, attempt)
            if wait is None or wait > _LONGEST_WAIT or attempt + 1 == _TRIES:
                break
            time.sleep(wait)
        if not response.is_success:
            said = self._hidden(" ".join(response.text.split()))[:200]
            hint = ""
            if response.status_code in (401, 403, 404):
                hint = f" Is {self.token_variable} set, and allowed to do that?"
            elif response.status_code == 418:
                hint = " It takes the request for unsafe, as it may if a comment quotes code."
            raise Refused(
                f"{method} {path}: {self.name} answers {response.status_code}: {said}.{hint}",
                response.status_code,
            )
        return response

    def request(self, method: str, path: str, **options: Any) -> Any:
        response = self.send(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError as error:
            raise TorchgraftError(
                f"{method} {path}: {self.name} does not answer in JSON."
            ) from error

    def listed(self, path: str) -> Iterator[dict[str, Any]]:
        previous = None
        for page in range(1, _MOST_PAGES + 1):
            items = self.request("GET", path, params={"per_page": _PAGE, "page": page})
            # Some lists take no notice of paging, and give the same page again.
            if not isinstance(items, list) or items == previous:
                return
            yield from items
            if len(items) < _PAGE:
                return
            previous = items

    def changed_files(self) -> Iterator[ChangedFile]:
        for item in self.listed(f"{self.pull}/files"):
            patch = item.get("patch") or {}
            details = patch if isinstance(patch, dict) else {"diff": patch}
            if item.get("status") not in ("removed", "deleted") and not details.get("deleted_file"):
                is_new = item.get("status") == "added" or details.get("new_file")
                old_path = (
                    item.get("previous_filename") or details.get("old_path") or item["filename"]
                )
                yield ChangedFile(
                    item["filename"],
                    None if is_new else old_path,
                    _shown_lines(details.get("diff") or ""),
                    "" if details.get("too_large") else details.get("diff") or "",
                    item.get("sha") or "",
                )

    def content(self, path: str, commit: str) -> bytes:
        found = self.request(
            "GET", f"{self.repository}/contents/{quote(path)}", params={"ref": commit}
        )
        if not isinstance(found, dict):
            raise Refused(f"{path} is no file at {commit}", 404)
        if found.get("encoding") == "none":  # too large for this answer
            found = self.request("GET", f"{self.repository}/git/blobs/{quote(found['sha'])}")
        return base64.b64decode(found.get("content") or "")

    def many_contents(self, files: Sequence[ChangedFile]) -> dict[str, bytes]:
        """The new contents of those that can be had with a few requests for all."""
        return {}

    def starting_commit(self) -> str:
        """What the pull request's changes are measured against."""
        return str(self.base)

    def update(self, comment: Comment, body: str) -> None:
        self.request("PATCH", comment.address, json={"body": body})

    def delete(self, comment: Comment) -> None:
        self.send("DELETE", comment.address)

    @abstractmethod
    def comments(self) -> Iterator[Comment]:
        """Those on lines, and those on the pull request as a whole."""

    @abstractmethod
    def post_inline(self, comments: Sequence[Comment]) -> None: ...

    @abstractmethod
    def post_summary(self, body: str) -> None: ...
