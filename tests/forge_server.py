"""A forge on loopback that enforces the documented rules of GitHub or of GitCode."""

import base64
import difflib
import hashlib
import itertools
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "secret-token"


def blob_hash(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Forge(HTTPServer):
    def __init__(self, kind):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.prefix = kind, f"/api/{'v3' if kind == 'github' else 'v5'}/repos/team/tests"
        self.commits = {"base": {}, "head": {}}
        self.comments, self.ids, self.writes = {}, itertools.count(1), 0
        self.read_only, self.rate_limited, self.redirect = False, 0, None
        self.requests = 0

    @property
    def url(self):
        word = "pull" if self.kind == "github" else "merge_requests"
        return f"http://127.0.0.1:{self.server_port}/team/tests/{word}/7"

    def diff(self, path):
        old, new = (
            self.commits[name].get(path, b"").decode().splitlines(True) for name in ("base", "head")
        )
        return "".join(list(difflib.unified_diff(old, new))[2:])

    def files(self):
        for path in self.commits["head"]:
            status = "modified" if path in self.commits["base"] else "added"
            patch = self.diff(path) if self.kind == "github" else {"diff": self.diff(path)}
            yield {
                "filename": path,
                "status": status,
                "patch": patch,
                "sha": blob_hash(self.commits["head"][path]),
            }

    def is_in_diff(self, path, line):
        hunks = re.findall(r"(?m)^@@ \S+ \+(\d+),?(\d*)", self.diff(path))
        return any(0 <= line - int(start) < int(size or 1) for start, size in hunks)

    def add(self, body, path=None, line=None):
        number = next(self.ids) if self.kind == "github" else f"{next(self.ids):039x}f"
        self.comments[number] = {"id": number, "body": body, "path": path, "line": line}
        return 201, self.comments[number]

    def read(self, path, query):
        size, page = min(100, int(query.get("per_page", [30])[0])), int(query.get("page", [1])[0])
        comments = list(self.comments.values())
        files = list(self.files()) if path == "/pulls/7/files" else []
        lists = {"/pulls/7/files": files, "/pulls/7/comments": comments}
        if self.kind == "github":
            lists["/pulls/7/comments"] = [each for each in comments if each["path"]]
            lists["/issues/7/comments"] = [each for each in comments if not each["path"]]
        if path in lists:
            return 200, lists[path][(page - 1) * size : page * size]
        if path == "/pulls/7":
            return 200, {"head": {"sha": "head"}, "base": {"sha": "base", "ref": "v2.7.1"}}
        content = (
            self.commits[query["ref"][0]].get(path[10:]) if path.startswith("/contents/") else None
        )
        if content is not None:
            return 200, {"encoding": "base64", "content": base64.b64encode(content).decode()}
        return 404, {"message": "Not Found"}

    def blobs(self, query):
        texts = {blob_hash(each): each.decode() for each in self.commits["head"].values()}
        asked = re.findall(r'(\w+): object\(oid: "(\w+)"\)', query)
        return 200, {"data": {"repository": {name: {"text": texts[sha]} for name, sha in asked}}}

    def write(self, method, path, body):
        github = self.kind == "github"
        if own := re.fullmatch(r"/(pulls|issues)/comments/(\w+)", path):
            comment = self.comments.get(int(own[2]) if github else own[2])
            if not comment or own[1] != ("issues" if github and not comment["path"] else "pulls"):
                return 404, {"message": "Not Found"}
            comment.update(body) if method == "PATCH" else self.comments.pop(comment["id"])
            return 200, comment
        if github and path == "/pulls/7/reviews" and body["commit_id"] == "head":
            if not body.get("body"):
                return 422, {"message": "A review that comments needs a body"}
            if not all(
                self.is_in_diff(c["path"], c["line"]) and c["side"] == "RIGHT"
                for c in body["comments"]
            ):
                return 422, {"message": "Line could not be resolved"}
            return 200, [self.add(c["body"], c["path"], c["line"]) for c in body["comments"]]
        if path == ("/issues/7/comments" if github else "/pulls/7/comments"):
            if "path" in body and not self.is_in_diff(body["path"], body["position"]):
                return 400, {"message": "diff failed to be generated"}
            return self.add(body["body"], body.get("path"), body.get("position"))
        return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        forge, address, headers = self.server, urlsplit(self.path), {}
        path = unquote(address.path).removeprefix(forge.prefix)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        given = self.headers.get("Authorization")
        forge.requests += 1
        if forge.redirect:
            status, reply, headers = 301, {}, {"Location": forge.redirect}
        elif forge.rate_limited:
            forge.rate_limited -= 1
            status, reply, headers = 429, {}, {"Retry-After": "0"}
        elif self.command == "GET":
            status, reply = forge.read(path, parse_qs(address.query))
        elif path == "/api/graphql" and forge.kind == "github":
            status, reply = forge.blobs(body["query"]) if given else (401, {})
        elif forge.read_only or given != f"Bearer {TOKEN}":
            status, reply = 403, {"message": f"{given} cannot write"}
        else:
            forge.writes += 1
            status, reply = forge.write(self.command, path, body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass
