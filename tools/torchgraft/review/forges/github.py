import contextlib
import re
from collections.abc import Iterator, Sequence

from torchgraft.patching.diffs.writer import blob_hash
from torchgraft.review.forges.base import ChangedFile, Comment, Forge, Refused

_FEW_FILES, _IN_ONE_QUERY = 10, 50


class GitHub(Forge):
    name = "GitHub"
    host = "github.com"
    public_api = "https://api.github.com"
    api_path = "/api/v3"
    token_variable = "GITHUB_TOKEN"
    has_suggestions = True

    def starting_commit(self) -> str:
        # The base branch may have moved on since the pull request left it.
        try:
            compared = self.request(
                "GET",
                f"{self.repository}/compare/{self.base}...{self.head}",
                params={"per_page": 1},
            )
        except Refused:
            return str(self.base)
        return str(compared["merge_base_commit"]["sha"])

    def _blobs(self, files: Sequence[ChangedFile]) -> Iterator[tuple[ChangedFile, bytes]]:
        fields = " ".join(
            f'f{n}: object(oid: "{f.sha}") {{ ... on Blob {{ text }} }}'
            for n, f in enumerate(files)
        )
        owner, name = self.repository.split("/")[-2:]
        query = f'{{ repository(owner: "{owner}", name: "{name}") {{ {fields} }} }}'
        # On a server of one's own, it is beside /api/v3 and not under it.
        address = str(self._client.base_url).rstrip("/").removesuffix("/v3") + "/graphql"
        answer = self.request("POST", address, json={"query": query})
        found = ((answer or {}).get("data") or {}).get("repository") or {}
        for number, file in enumerate(files):
            yield file, ((found.get(f"f{number}") or {}).get("text") or "").encode(errors="replace")

    def many_contents(self, files: Sequence[ChangedFile]) -> dict[str, bytes]:
        """GraphQL needs a token, and gives text alone. What it cannot give is asked for singly."""
        due = [each for each in files if re.fullmatch("[0-9a-f]{40}", each.sha)]
        found: dict[str, bytes] = {}
        with contextlib.suppress(Refused):
            for start in range(0, len(due) if len(due) > _FEW_FILES else 0, _IN_ONE_QUERY):
                blobs = self._blobs(due[start : start + _IN_ONE_QUERY])
                found |= {file.path: text for file, text in blobs if blob_hash(text) == file.sha}
        return found

    def comments(self) -> Iterator[Comment]:
        lists = {
            "pulls": f"{self.pull}/comments",
            "issues": f"{self.repository}/issues/{self.number}/comments",
        }
        for kind, path in lists.items():
            for item in self.listed(path):
                yield Comment(
                    item.get("body") or "",
                    address=f"{self.repository}/{kind}/comments/{int(item['id'])}",
                )

    def post_inline(self, comments: Sequence[Comment]) -> None:
        # One review, so that it is one write and one notification.
        placed = [
            {"path": c.path, "line": c.line, "side": "RIGHT", "body": c.body} for c in comments
        ]
        # GitHub's API requires a body. This one is the same in every language.
        body = "`torchgraft review`"
        review = {"commit_id": self.head, "event": "COMMENT", "body": body, "comments": placed}
        self.request("POST", f"{self.pull}/reviews", json=review)

    def post_summary(self, body: str) -> None:
        self.request(
            "POST", f"{self.repository}/issues/{self.number}/comments", json={"body": body}
        )


FORGE = GitHub
