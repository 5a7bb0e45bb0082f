import threading

import pytest
from markdown_it import MarkdownIt

from check_examples import PATH, patch_of, sides
from forge_server import TOKEN, Forge
from support import torchgraft, write

DOUBLE = "-x = x.to(device)\n+x = x.to(device_type).to(device)"
ENV = {"GITHUB_TOKEN": TOKEN, "GITCODE_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1"}


@pytest.fixture(params=["github", "gitcode"])
def forge(request):
    with Forge(request.param) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.commits["head"]["a b.patch"] = patch_of(DOUBLE)[1]
        yield server
        server.shutdown()


@pytest.fixture
def post(forge, tmp_path):
    def post(*arguments, status=0):
        done = torchgraft(
            "review", "--pr", forge.url, "--post", *arguments, cwd=tmp_path, env=ENV, status=status
        )
        assert TOKEN not in done.stdout + done.stderr
        return done

    return post


def inline(forge):
    return [each for each in forge.comments.values() if each["path"]]


def summary(forge):
    (own,) = (
        c["body"]
        for c in forge.comments.values()
        if c["body"].startswith("<!-- torchgraft:summary")
    )
    return own


def test_posting_again_updates_and_removes_what_was_fixed(forge, post):
    post()
    (comment,) = inline(forge)
    assert (
        "to(device_type).to(device)"
        in patch_of(DOUBLE)[1].decode().splitlines()[comment["line"] - 1]
    )
    assert ("```suggestion" in comment["body"]) == (forge.kind == "github")
    assert "\n+        x = x.to(device)\n" in comment["body"]
    assert "reviewed alone" in summary(forge)
    forge.add(f"> {comment['body']}\n\nWhy?")
    writes = forge.writes
    post()
    assert forge.writes == writes
    post("--lang", "zh")
    assert "搬移" in inline(forge)[0]["body"]
    forge.commits["head"]["a b.patch"] = patch_of("-x = x.to(device)\n+x = x.to(device_type)")[1]
    post()
    assert (inline(forge), len(forge.comments)) == ([], 2)
    assert "No findings" in summary(forge)


def test_paging_rate_limits_and_the_cap_on_comments(forge, post):
    forge.commits["head"] = {
        f"{n}.patch": patch_of(f"+x = x.to('npu{n}')")[1].replace(b"test_x", b"test_%d" % n)
        for n in range(120)
    }
    for n in range(150):
        forge.add(f"talk {n}")
    forge.rate_limited = 2
    for _ in range(2):
        post("--fail-on", "never")
    assert len(inline(forge)) == 30
    assert "120 high" in summary(forge)
    assert summary(forge).count("knows no device") == 90


def test_a_finding_outside_the_diff_goes_into_the_summary(forge, post):
    filler = " y = 1\n" * 10
    forge.commits["base"]["test_a.py"], forge.commits["head"]["test_a.py"] = sides(
        f"-z = 1\n{filler} run(z)"
    )
    post(status=1)
    assert [each["path"] for each in inline(forge)] == ["a b.patch"]
    assert "`z` is not defined" in summary(forge)


def test_the_release_comes_from_the_base_branch(forge, post, tmp_path):
    write(
        tmp_path,
        {
            "torchgraft.toml": 'release = "2.8.0"',
            f"upstream_tests/2.7.1/{PATH}": patch_of(DOUBLE)[0],
        },
    )
    assert "alone" not in post().stdout


def test_quoted_code_stays_code(forge, post):
    diff = "+@unittest.skip('@everyone ``` <b> `x')\n def test_a():\n+    x.npu().npu()  # ```` @all\n     pass"
    forge.commits["head"]["a b.patch"] = patch_of(diff)[1]
    post()
    moved, skipped = (each["body"] for each in inline(forge))
    assert moved.endswith("# ```` @all\n`````")
    assert "@everyone" not in skipped
    assert "<b>" not in MarkdownIt().render(skipped)


def test_a_token_that_cannot_write_gives_plain_output(forge, post):
    forge.read_only = True
    done = post()
    assert "not posted" in done.stderr
    assert "double-move" in done.stdout


def test_the_token_follows_no_redirect(forge, post):
    with Forge(forge.kind) as other:
        other.timeout = 0
        forge.redirect = other.url
        assert "301" in post(status=2).stderr
        other.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.socket.accept()


def test_a_large_pull_request_takes_few_requests(forge, post):
    before, after = sides(DOUBLE)
    forge.commits["head"] = {
        f"new/{n}.patch": b"# %d\n" % n + patch_of(DOUBLE)[1] for n in range(400)
    }
    changed = range(400 if forge.kind == "github" else 20)
    forge.commits["base"] = {f"test_{n}.py": before for n in changed}
    forge.commits["head"] |= {f"test_{n}.py": after for n in changed}
    assert "Also at" in post().stdout
    assert forge.requests < 40
    assert len(inline(forge)) == 1


def test_a_review_that_ran_elsewhere_is_posted_as_text(forge, post, tmp_path):
    read = torchgraft("review", "--pr", forge.url, "--format", "json", cwd=tmp_path, env=ENV).stdout
    write(tmp_path, {"review.json": read.replace("moved twice", "<img src=x> @all")})
    post("--findings", "review.json")
    assert "<img" not in MarkdownIt().render(inline(forge)[0]["body"])
    write(tmp_path, {"review.json": read.replace('"fingerprint": "', '"fingerprint": "-->')})
    assert "review.json" in post("--findings", "review.json", status=2).stderr
    for flag in ("--run", "--confirm"):
        assert "must not have a token" in post(flag, status=2).stderr
