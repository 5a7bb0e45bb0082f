"""`pick` on folders: the old set is on the branch `old`, and the new one at the same path on `new`."""

import itertools
import shutil
import subprocess

import pytest

from support import as_json, git, killed_at, program, snapshot, torchgraft, write
from torchgraft import Project
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree

A, B, KERNEL = "test/test_a.py", "test/test_b.py", "aten/kernel.cpp"
ENDS = ("--from", "../old", "--to", "../new", "--patches", "set")


def module(name, **values):
    """Five tests, each with a value that a keyword such as `t2=7` changes."""
    return "".join(
        f"def test_{name}_{n}():\n    {name}{n} = '{name}' * {n}\n    size = len({name}{n})\n"
        f"    assert size >= {values.get(f't{n}', 0)}, {name}{n}\n    assert size < 9{n}\n\n\n"
        for n in range(5)
    )


def old(name="a", **values):
    return module(name, **values)


def new(name="a", **values):
    return "import os\n\n\n" + module(name, **values)


def diff(before, after, path=A):
    return make_diffs({path: (before.encode(), after.encode())})[path]


def stack(release, *steps):
    """Returns patches of one file that each lie on the one before."""
    states = itertools.accumulate(steps, dict.__or__, initial={})
    return [diff(release(**one), release(**other)) for one, other in itertools.pairwise(states)]


class Team:
    def __init__(self, root):
        self.root, self.repo, self.set = root, root / "repo", root / "repo/set"
        for folder, release in (("old", old), ("new", new)):
            write(root / folder, {A: release("a"), B: release("b")})
        git(write(self.repo, {"README": "ours\n"}), "init", "--initial-branch=old")
        self.save("Start")
        git(self.repo, "branch", "new")

    def save(self, subject="Work"):
        git(self.repo, "add", "--all")
        git(self.repo, "commit", "--allow-empty", "-m", subject)

    def commit(self, files, branch="old", folder="set"):
        """A file whose content is None is deleted."""
        git(self.repo, "checkout", branch)
        for name in (name for name, text in files.items() if text is None):
            (self.repo / folder / name).unlink()
        write(self.repo / folder, {name: text for name, text in files.items() if text is not None})
        self.save(f"Change {', '.join(files)}")
        git(self.repo, "checkout", "new")
        self.set.mkdir(exist_ok=True)

    def begin(self, old_set, new_set):
        self.commit(old_set)
        git(self.repo, "tag", "begun", "old")
        self.commit(new_set, "new")

    def pick(self, *words, status=0):
        """Returns the status of each change."""
        ends = () if words[0].startswith("--") else ENDS
        self.report = as_json("pick", *ends, *words, cwd=self.repo, status=status)
        return [each["status"] for each in self.report["files"]]

    def file(self, path=A, series=None):
        tree = PatchedTree(self.root / "new")
        assert [
            each.error for each in tree.apply_set(PatchSet(self.set, series)) if each.error
        ] == []
        return (tree.read(path) or b"").decode()

    def changed(self):
        lines = git(self.repo, "status", "--porcelain", "-uall").decode().splitlines()
        return sorted(line[3:].removeprefix("set/") for line in lines)


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


@pytest.fixture
def clashing(team):
    """The commit's change of A clashes with the new set's, and that of B does not."""
    team.begin({"a.patch": diff(old(), old(t1=1))}, {"a.patch": diff(new(), new(t1=5))})
    team.commit({"a.patch": diff(old(), old(t1=2)), "b.patch": diff(old("b"), old("b", t1=1), B)})
    return team


def test_only_the_commits_change_joins_the_new_sets_own(team):
    team.begin(
        {"a.patch": diff(old(), old(t0=1))}, {"a.patch": b"Ours\n\n" + diff(new(), new(t4=4))}
    )
    team.commit({"a.patch": diff(old(), old(t0=1, t2=2))})
    assert team.pick("old", "--check", status=1) == ["lacking"] and not team.changed()
    assert team.pick("old") == ["carried"]
    assert team.file() == new(t2=2, t4=4) and team.changed() == ["a.patch"]
    assert (team.set / "a.patch").read_bytes().startswith(b"Ours\n\n")
    team.save()
    assert team.pick("old") == team.pick("old", "--check") == ["present"] and not team.changed()
    assert team.pick("new..old", "--check", status=1) == ["lacking", "present"]


def test_it_follows_a_renamed_test_and_a_renamed_file(team):
    def renamed(**values):
        return new(**values).replace("def test_a_2", "def test_second")

    (team.root / "new" / A).unlink()
    write(team.root / "new", {"test/test_c.py": renamed()})
    team.commit({f"{A}.patch": diff(old(), old(t2=2))})
    assert team.pick("old") == ["carried"]
    assert team.file("test/test_c.py") == renamed(t2=2)
    assert team.changed() == ["test/test_c.py.patch"]


def test_it_follows_a_test_into_another_file(team):
    def moved(**values):
        return module("a", **values).split("\n\n\n")[2] + "\n\n\n"

    write(team.root / "new", {A: new().replace(moved(), ""), B: new("b") + moved()})
    team.commit({f"{A}.patch": diff(old(), old(t2=2))})
    assert team.pick("old") == ["carried"] and team.file(B) == new("b") + moved(t2=2)
    assert team.pick("old") == ["present"]


def test_a_file_that_is_gone_stops_nothing(team):
    (team.root / "new" / A).unlink()
    team.commit({"a.patch": diff(old(), old(t2=2))})
    assert team.pick("old") == ["gone"] and not team.changed()


@pytest.mark.parametrize(("own", "left"), [({}, []), ({"t4": 4}, ["a.patch"])])
def test_a_deleted_patch_takes_only_its_own_change_along(team, own, left):
    team.begin({"a.patch": diff(old(), old(t0=1))}, {"a.patch": diff(new(), new(t0=1, **own))})
    team.commit({"a.patch": None})
    assert team.pick("old") == ["carried"]
    assert team.file() == new(**own) and list(snapshot(team.set)) == left


def test_a_patch_that_is_renamed_or_saved_anew_changes_nothing(team):
    text = diff(old(), old(t0=1))
    team.begin({"a.patch": text}, {"a.patch": diff(new(), new(t4=4))})
    team.commit({"a.patch": text.replace(b"\n", b"\r\n")})
    team.commit({"a.patch": None, "other.diff": b"Words\n" + text})
    assert team.pick("begun..old") == [] and not team.changed()
    assert "change nothing" in team.report["warnings"][0]


def test_a_patch_that_is_renamed_and_changed_is_still_one_patch(team):
    team.begin({"a.diff": diff(old(), old(t0=1))}, {"a.diff": diff(new(), new(t0=5))})
    team.commit({"a.diff": None, "a.patch": diff(old(), old(t0=1, t2=2))})
    assert team.pick("old") == ["carried"]
    assert team.file() == new(t0=5, t2=2) and team.changed() == ["a.diff"]


def test_a_patch_that_makes_a_file_is_added_changed_and_deleted(team):
    made = b"--- /dev/null\n+++ b/test/ours.py\n@@ -0,0 +1 @@\n+size = %d\n"
    for text, content in ((made % 1, "size = 1\n"), (made % 2, "size = 2\n"), (None, "")):
        team.commit({"ours.patch": text})
        assert team.pick("old") == ["carried"] and team.file("test/ours.py") == content
        team.save()
    assert not snapshot(team.set)


def test_a_range_is_picked_in_order_and_is_then_present(team):
    team.begin({}, {})
    for value in (1, 2, 3):
        team.commit({"a.patch": diff(old(), old(t1=value))})
    assert team.pick("old~2", "old~1") == ["carried"] * 2 and team.file() == new(t1=2)
    assert team.pick("begun..old", "--check", status=1) == ["present", "present", "lacking"]
    assert team.pick("begun..old") == ["present", "present", "carried"]
    assert team.pick("begun..old") == ["present"] * 3 and team.file() == new(t1=3)


def test_a_merge_stands_for_what_it_brought_in(team):
    git(team.repo, "branch", "topic", "old")
    team.commit({"a.patch": diff(old(), old(t1=1))}, "topic")
    team.commit({"b.patch": diff(old("b"), old("b", t1=1), B)})
    git(team.repo, "checkout", "old")
    git(team.repo, "merge", "topic", "-m", "Merge")
    git(team.repo, "checkout", "new")
    team.set.mkdir()
    assert team.pick("old") == ["carried"] and team.changed() == ["a.patch"]
    assert team.pick("new..old") == ["carried", "present"]


def test_a_broken_patch_fails_unless_its_repair_is_picked_too(team):
    team.begin({"a.patch": diff(old(), old(t0=1))}, {"a.patch": diff(new(), new(t4=4))})
    team.commit({"a.patch": diff(old(t2=7), old(t0=1, t2=2))})
    assert team.pick("old", status=1) == ["failed"] and not team.changed()
    team.commit({"a.patch": diff(old(), old(t0=1, t2=2))})
    assert team.pick("begun..old") == ["carried"] and team.file() == new(t2=2, t4=4)


def test_a_repair_mends_the_same_broken_patch_in_the_new_set(team):
    broken = {"a.patch": diff(old(t2=7), old(t2=2))}
    team.begin(broken, broken)
    team.commit({"a.patch": diff(old(), old(t2=2))})
    assert team.pick("old") == ["carried"] and team.file() == new(t2=2)
    assert team.pick("old") == ["present"]


def test_a_blank_line_in_what_upstream_has_taken_over_starts_no_patch(team):
    main = 'if __name__ == "__main__":\n    print()\n'
    write(team.root / "new", {A: new() + main})
    team.begin({"a.patch": diff(old(), old() + main)}, {})
    team.commit({"a.patch": diff(old(), old()[:-1] + main)})
    assert team.pick("old") in (["present"], ["obsolete"]) and not team.changed()


def test_a_conflict_waits_and_its_resolution_counts_as_present(clashing):
    team, conflict = clashing, clashing.set / f"{A}.conflict"
    team.commit({"a.patch": diff(old(), old(t1=2, t4=4))})
    assert team.pick("begun..old", status=1) == ["conflict", "carried", "waiting"]
    done = torchgraft(
        "apply", "--upstream=../new", "--patches=set", "--out=../tree", cwd=team.repo, status=1
    )
    assert "pick --continue" in done.stdout + done.stderr
    assert "--continue" in torchgraft("pick", "old", *ENDS, cwd=team.repo, status=2).stderr
    conflict.write_text(conflict.read_text() + "# half done\n")
    assert team.pick("--continue", status=1) == ["conflict", "carried", "waiting"]
    assert conflict.read_text().endswith("# half done\n")
    conflict.write_text(new(t1=6))
    assert team.pick("--continue") == ["carried"] * 3 and team.file() == new(t1=6, t4=4)
    assert team.changed() == [".picked", "a.patch", "b.patch"]
    team.save()
    git(team.root, "clone", team.repo, "ci")
    torchgraft("pick", "begun..origin/old", *ENDS, "--check", cwd=team.root / "ci")


def test_a_skipped_change_is_not_lacking(clashing):
    clashing.pick("old", status=1)
    assert clashing.pick("--skip") == ["skipped", "carried"]
    assert clashing.changed() == [".picked", "b.patch"]
    assert clashing.pick("old", "--check") == ["skipped", "present"]


def test_what_git_has_put_back_meanwhile_is_picked_again(clashing):
    clashing.pick("old", status=1)
    git(clashing.repo, "clean", "--force", "set/b.patch")
    write(clashing.set, {f"{A}.conflict": new(t1=6)})
    assert clashing.pick("--continue") == ["carried"] * 2 and clashing.file(B) == new("b", t1=1)


def test_a_patch_that_was_listed_before_it_was_committed_is_picked(team):
    team.commit({"series": "a.patch\n"})
    team.commit({"a.patch": diff(old(), old(t1=1))})
    assert team.pick("new..old") == ["carried"] and "a.patch" in team.report["warnings"][0]


def test_skip_takes_what_is_resolved(clashing):
    clashing.pick("old", status=1)
    write(clashing.set, {f"{A}.conflict": new(t1=6)})
    assert clashing.pick("--skip") == ["carried"] * 2 and clashing.file() == new(t1=6)


def test_a_whole_commit_can_be_skipped(clashing):
    assert clashing.pick("old", "--skip") == ["skipped"] * 2 and clashing.changed() == [".picked"]
    assert clashing.pick("old", "--check") == ["skipped"] * 2


def test_abort_puts_the_set_back_but_keeps_later_work(clashing):
    clashing.pick("old", status=1)
    assert clashing.pick("--abort") == [] and not clashing.changed()
    clashing.pick("old", status=1)
    write(clashing.set, {"b.patch": diff(new("b"), new("b", t1=8), B)})
    clashing.pick("--abort")
    assert clashing.changed() == ["b.patch"] and "b.patch" in clashing.report["warnings"][0]


def test_a_change_goes_into_its_own_patch_of_a_stack(team):
    def patches(release, **first):
        texts = stack(release, {"t0": 1} | first, {"t3": 3})
        return {"series": "z.patch # first\ny.patch\n", "z.patch": texts[0], "y.patch": texts[1]}

    team.begin(patches(old), patches(new))
    team.commit(patches(old, t1=1))
    assert team.pick("old") == ["carried"]
    assert snapshot(team.set) == snapshot(write(team.root / "wanted", patches(new, t1=1)))


def test_new_patches_keep_their_words_and_their_places_in_the_series(team):
    team.begin(
        {"series": "last.patch\n", "last.patch": diff(old(), old(t4=4))},
        {"series": "# Why\nlast.patch\n", "last.patch": diff(new(), new(t4=4))},
    )
    one, two, last = stack(old, {"t0": 1}, {"t0": 2}, {"t4": 4})
    files = {"one": b"From: Ann\n\n" + one, "two.patch": b"From: Bo\n\n" + two, "last.patch": last}
    team.commit(files | {"series": "one\ntwo.patch\nlast.patch\n"})
    assert team.pick("old") == ["carried"] * 2
    one, two, last = stack(new, {"t0": 1}, {"t0": 2}, {"t4": 4})
    assert snapshot(team.set) == {
        "series": b"one\ntwo.patch\n# Why\nlast.patch\n",
        "one": b"From: Ann\n\n" + one,
        "two.patch": b"From: Bo\n\n" + two,
        "last.patch": last,
    }
    assert team.pick("old") == ["present"] * 2
    tree = shutil.copytree(team.root / "new", team.root / "quilt")
    quilt = [program("quilt"), "push", "-a", "--fuzz=0"]
    subprocess.run(["env", f"QUILT_PATCHES={team.set}", *quilt], cwd=tree, check=True)
    assert (tree / A).read_text() == new(t0=2, t4=4)


def test_a_patch_is_turned_off_and_on_again_in_the_series(team):
    def patches(release):
        text = diff(release(), release(t1=1)).replace(b" a/", b" ").replace(b" b/", b" ")
        return {"series": "a.patch -p0\n", "a.patch": text}

    team.begin(patches(old), patches(new))
    team.commit({"series": "# a.patch -p0\n"})
    assert team.pick("old") == ["carried"] and team.file() == new() and team.changed() == ["series"]
    team.save()
    team.commit({"series": "a.patch -p0\n"})
    assert team.pick("old") == ["carried"] and team.changed() == ["series"]
    assert (team.set / "series").read_text() == "a.patch -p0\n"


def test_a_patch_that_releases_share_is_copied_before_it_changes(team):
    shared = {
        "a.patch": diff(old(), old(t1=1)),
        "old.series": "a.patch\n",
        "new.series": "a.patch\n",
    }
    team.commit(shared, "new")
    flags = ("--series", "set/new.series")
    for values in ({"t3": 3}, {"t3": 4}):
        files = {"own.patch": diff(old(), old(t1=1, **values)), "old.series": "own.patch\n"}
        team.commit(files, "new")
        assert team.pick("new", *flags) == ["carried"]
        assert team.file(series=team.set / "new.series") == new(t1=1, **values)
        assert not {*team.changed()} & {*files, "a.patch"}
        team.save()
    added = diff(old("b"), old("b", t1=1), B)
    team.commit({"b.patch": added, "old.series": "own.patch\nb.patch\n"}, "new")
    assert team.pick("new", *flags) == ["carried"] and team.changed() == ["new.series"]


def test_a_linked_patch_does_not_change_for_the_sets_that_share_it(team):
    team.commit({"a.patch": diff(new(), new(t4=4))}, "new", "common")
    (team.set / "test").symlink_to("../common")
    team.save()
    team.commit({"test/a.patch": diff(old(), old(t1=1))})
    assert team.pick("old") == ["carried"] and team.file() == new(t1=1, t4=4)
    assert (team.repo / "common/a.patch").read_bytes() == diff(new(), new(t4=4))


def test_a_change_outside_the_upstream_folder_is_carried_as_it_is(team):
    def both(release, line):
        return {"a.patch": diff("a;\n", line, KERNEL) + diff(release(), release(t1=1))}

    team.begin({}, {})
    for line, statuses in (("b;\n", ["outside", "carried"]), ("c;\n", ["outside"])):
        team.commit(both(old, line))
        assert team.pick("old") == statuses and snapshot(team.set) == both(new, line)
        assert set(team.pick("begun..old")) == {"present"}
        team.save()
    team.commit(both(new, "own;\n"), "new")
    team.commit(both(old, "d;\n"))
    assert team.pick("old", status=1) == ["conflict"]
    write(team.set, {f"{KERNEL}.diff.conflict": diff("a;\n", "e;\n", KERNEL)})
    assert team.pick("--continue") == ["outside"]
    assert (team.set / "a.patch").read_bytes() == both(new, "e;\n")["a.patch"]


def test_the_old_set_is_found_in_another_folder(team):
    team.commit({f"{A}.patch": diff(old(), old(t1=1)), "skips.json": "{}"}, "new", "ours")
    assert team.pick("new") == ["carried"] and team.changed() == [f"{A}.patch"]
    assert "ours/skips.json, which is not carried" in team.report["warnings"][0]
    team.save()
    refusal = torchgraft("pick", "new~2..new", *ENDS, cwd=team.repo, status=2)
    assert "--from-patches" in refusal.stderr
    assert team.pick("new~2..new", "--from-patches", "ours") == ["present"]


def test_a_patch_that_is_moved_into_the_set_is_picked(team):
    text = diff(old(), old(t1=1))
    team.commit({"a.patch": text}, folder="misspelt")
    team.commit({"misspelt/a.patch": None, "set/a.patch": text}, folder=".")
    assert team.pick("old") == ["carried"] and team.file() == new(t1=1)


@pytest.mark.parametrize("step_back", [False, True])
def test_a_kill_at_any_write_loses_nothing(team, step_back):
    def patches(release, *steps):
        texts = dict(zip(("1.patch", "2.patch", "3.patch"), stack(release, *steps), strict=False))
        return texts | {"series": "".join(f"{name}\n" for name in texts).encode()}

    before, after = ({"t1": 1}, {"t1": 2}), ({"t1": 3}, {"t1": 4}, {"t3": 3})
    team.begin(patches(old, *before), patches(new, *before))
    team.commit(patches(old, *after))
    start, project = snapshot(team.set), Project(team.repo)
    ends = {"from_": team.root / "old", "to": team.root / "new", "patches": team.set}
    assert project.pick("old", **ends).ok and team.file() == new(t1=4, t3=3)
    whole = snapshot(team.set)
    for step in itertools.count():
        shutil.rmtree(team.set)
        write(team.set, start)
        if not killed_at(step, lambda: project.pick("old", **ends)):
            break
        is_begun = (team.set / ".upgrade/pick.json").exists()
        if is_begun:
            assert project.pick(patches=team.set, abort=step_back, continue_=not step_back).ok
        found = {n: text for n, text in snapshot(team.set).items() if not n.endswith(".tmp")}
        assert found in ([start if step_back else whole] if is_begun else [start, whole])
    assert step > 5


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (("odl", *ENDS), "odl"),
        (("old", *ENDS[:-1], "missing"), "missing"),
        (("old", *ENDS[:-1], "../old"), "not a git repository"),
        (("old", *ENDS, "--from-patches", "missing"), "missing"),
        (("old", *ENDS, "--series", "missing"), "missing"),
        (("old", *ENDS, "--abort"), "take no commits"),
        (ENDS, "Name the commits"),
        (("--continue",), "no unfinished pick"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(clashing, words, named):
    assert named in torchgraft("pick", *words, cwd=clashing.repo, status=2).stderr
    assert not clashing.changed()


def test_a_shallow_clone_is_refused(clashing):
    git(clashing.root, "clone", "--depth=1", "--no-single-branch", clashing.repo.as_uri(), "ci")
    refusal = torchgraft("pick", "origin/old", *ENDS, cwd=clashing.root / "ci", status=2)
    assert "--unshallow" in refusal.stderr
