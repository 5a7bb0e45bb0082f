"""Reads and comments on a pull request. Its address comes from the command line, never the checkout."""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import urlsplit

from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.report.findings import Review
from torchgraft.review import forges
from torchgraft.review.forges.base import ChangedFile, Forge, Refused
from torchgraft.review.forges.contents import added_file, earlier_version
from torchgraft.review.inputs import Input, is_reviewable
from torchgraft.review.posting import post_review

_PULL = re.compile(r"/(\w[\w.-]*/[\w.-]*\w)/(?:-/)?(pulls?|merge_requests)/(\d{1,9})(?:/.*)?")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# With these statuses a forge says that the token may read, but not comment.
_MAY_NOT_POST = (401, 403, 404, 406)


def _known_forges() -> dict[str, type[Forge]]:
    names = (module.name for module in pkgutil.iter_modules(forges.__path__))
    modules = {name: importlib.import_module(f"{forges.__name__}.{name}") for name in names}
    return {name: module.FORGE for name, module in modules.items() if hasattr(module, "FORGE")}


def open_pull_request(url: str, forge: str | None = None, api: str | None = None) -> Forge:
    parts, known = urlsplit(url), _known_forges()
    pull = _PULL.fullmatch(parts.path)
    if not (pull and parts.hostname and parts.scheme in ("http", "https")) or parts.username:
        raise TorchgraftError(
            "--pr takes a pull request's address, as in https://HOST/OWNER/REPO/pull/12."
        )
    host = parts.hostname.removeprefix("www.")
    public = next((name for name, each in known.items() if each.host == host), None)
    name = forge or public or ("gitcode" if pull[2] == "merge_requests" else "github")
    if name not in known:
        raise TorchgraftError(f"There is no forge {name!r}. Choose from: {', '.join(known)}.")
    kind = known[name]
    if not api:
        own_server = f"{parts.scheme}://{parts.netloc}{kind.api_path}"
        api = kind.public_api if public == name else own_server
    if urlsplit(api).scheme != "https" and urlsplit(api).hostname not in _THIS_MACHINE:
        raise TorchgraftError(f"{api}: a token is sent over https only.")
    return kind(api, pull[1], int(pull[3]))


class PullRequest:
    """The files of a pull request that can be reviewed, and the way to comment on them."""

    def __init__(self, url: str, forge: str | None, api: str | None) -> None:
        self._forge = open_pull_request(url, forge, api)
        self._files = [file for file in self._forge.changed_files() if is_reviewable(file.path)]
        self._starting_commit = cache(self._forge.starting_commit)
        self.branch: str = self._forge.branch

    def _earlier(self, file: ChangedFile, content: bytes) -> bytes | None:
        if not file.old_path:
            return None
        if (undone := earlier_version(content, file.diff)) is not None:
            return undone
        try:
            return self._forge.content(file.old_path, self._starting_commit())
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None

    def inputs(self) -> Iterator[Input]:
        """Reads the files, from their diffs if it can: a token allows 1,000 requests an hour."""
        forge, files = self._forge, self._files
        added = {each.path: added_file(each.diff, each.sha) for each in files if not each.old_path}
        known = {path: content for path, content in added.items() if content is not None}
        known |= forge.many_contents([each for each in files if each.path not in known])
        for file in files:
            if (content := known.get(file.path)) is None:
                content = forge.content(file.path, forge.head)
            yield Input(file.path, content, self._earlier(file, content))

    def post(self, review: Review, lang: str, listener: Listener) -> None:
        try:
            post_review(self._forge, self._files, review, lang)
        except Refused as refusal:
            if refusal.status not in _MAY_NOT_POST:
                raise
            listener.warn([f"the review is not posted, and only printed. {refusal}"])
