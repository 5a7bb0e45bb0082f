from collections.abc import Iterator, Sequence

from torchgraft.review.forges.base import Comment, Forge, Refused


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
        review = {"commit_id": self.head, "event": "COMMENT", "body": "", "comments": placed}
        self.request("POST", f"{self.pull}/reviews", json=review)

    def post_summary(self, body: str) -> None:
        self.request(
            "POST", f"{self.repository}/issues/{self.number}/comments", json={"body": body}
        )


FORGE = GitHub
