"""Two people work in clones of one repository, in random order. No line that they write is lost.

Each such line has a word of its own, as `one_17`. TORCHGRAFT_HISTORIES=FIRST:LAST picks the seeds.
"""

import ast
import os
import random
import re
import shlex
import shutil
from collections import Counter

import pytest

from team import ADAPTER, BY_HAND, NEW, RULED, founder, isolate
from torchgraft.adapt import plan
from torchgraft.errors import TorchgraftError
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.run.current_tree import make_current
from torchgraft.workspace.layout import Workspace

RELEASES, FILES = ("one", "two"), (RULED, BY_HAND, NEW)
WORD = re.compile(r"\b(?:one|two)_\d+\b")
ADVICE = re.compile(r"torchgraft ((?:edit|refresh|apply|adapt|upgrade --continue)[^`\n]*)")
ADAPTERS = (
    ADAPTER,
    ADAPTER + 'without_rules = ["cuda-method"]\n',
    ADAPTER + 'exclude = ["test/test_ruled.py::test_b"]\n',
    ADAPTER + 'substitutions = [{find = " * 2", replace = " * 2.0"}]\n',
)
STEPS = 12


def text_of(file):
    try:
        return file.read_text()
    except FileNotFoundError:
        return ""


def added_words(diff):
    """Those that its diffs add, and do not remove again."""
    added, removed = (
        Counter(WORD.findall("\n".join(re.findall(rf"(?m)^{mark}.*", diff))))
        for mark in (r"\+", "-")
    )
    return set(added - removed)


def with_both_sides(text, upstream):
    """Resolves every conflict as a careful person would."""
    kept, sections = [], []
    for line in text.splitlines(keepends=True):
        if line.startswith("<<<<<<<"):
            sections.append("<")
        elif line.startswith(("|||||||", "=======", ">>>>>>>")):
            sections[-1:] = [] if line[0] == ">" else [line[0]]
        elif "|" not in sections:
            kept.append(line)
    words = dict.fromkeys(WORD.findall(text))
    try:
        ast.parse(resolved := "".join(kept))
    except SyntaxError:
        resolved = upstream
    return resolved + "".join(f"{w} = 0\n" for w in words if w not in WORD.findall(resolved))


class History:
    def __init__(self, seed, start, folder, counts):
        self.random, self.counts, self.log = random.Random(seed), counts, []
        self.people = [start.copy(folder / "first"), start.clone(folder / "second")]
        # The words of lines that a person has overwritten or deleted on purpose, or has heard of so.
        self.withdrawn = {person: set() for person in self.people}
        self.number = 0
        for person in self.people:
            person.does("apply")
            person.has_driver = self.random.random() < 0.4
            if person.has_driver:
                person.does("merge-driver", "--install")

    def note(self, person, what, details=""):
        self.counts[what] += 1
        self.log.append(f"{person.root.name}: {what} {details}")

    def stored(self, person, release, path):
        files = (person.patch(path, release), person.edits(path, release))
        return set().union(*(added_words(text_of(file)) for file in files))

    def all_stored(self, person):
        return set().union(*(self.stored(person, r, path) for r in RELEASES for path in FILES))

    def held(self, person):
        """What is in a patch, in a stored edit, or in an edit that is not refreshed yet."""
        found = set()
        for release in RELEASES:
            tree = AdaptedTree(person.root / "build" / release)
            for path in FILES:
                before = tree.as_written(path, person.root / "upstream_tests" / release) or b""
                fresh = set(WORD.findall(text_of(tree.root / path))) - set(
                    WORD.findall(before.decode())
                )
                asked = WORD.findall(text_of(person.root / f"patches/{release}/{path}.conflict"))
                words = {*self.stored(person, release, path), *fresh}
                found |= {(release, path, w) for w in words - self.withdrawn[person]}
                found |= {("asked", path, word) for word in asked}
        return found

    def verb(self, person, *words):
        before = {each for each in self.held(person) if each[0] != "asked"}
        status, output = person.verb(*words)
        self.note(person, words[0], f"{shlex.join(words[1:])} -> {status}\n{output}")
        assert status != 2
        after = self.held(person)
        lost = before - after
        if words[0] == "upgrade":
            # An untouched copy is made anew from the old set, or becomes a conflict.
            lost = {
                (release, path, word)
                for release, path, word in lost
                if ("asked", path, word) not in after
                and (word.startswith(release) or word in self.stored(person, "one", path))
            }
        assert not lost
        return status, output

    def resolve(self, person):
        """Whether any file had markers."""
        files = [person.file(path, release) for release in RELEASES for path in FILES]
        files += sorted(person.root.glob("patches/**/*.conflict"))
        marked = [file for file in files if re.search(r"(?m)^[<>]{7}", text_of(file))]
        for file in marked:
            upstream = text_of(
                person.root / "upstream_tests/one/test" / file.name.removesuffix(".conflict")
            )
            self.note(person, "conflict resolved", f"{file}\n{file.read_text()}")
            file.write_text(with_both_sides(file.read_text(), upstream))
        return bool(marked)

    def follow(self, person, output, depth=0):
        """An advised command works, or shows a conflict and then advises one that does."""
        assert depth < 6, "the advice goes round in circles"
        for command in dict.fromkeys(ADVICE.findall(output)):
            self.resolve(person)
            self.counts["advised commands run"] += 1
            status, answer = self.verb(person, *shlex.split(command))
            if status and "holds other work" in answer:
                self.counts["upgrades that left other work alone"] += 1
            elif status:
                assert ADVICE.search(answer), "a dead end"
            self.follow(person, answer, depth + 1)

    def try_verb(self, person, *words):
        status, output = self.verb(person, *words)
        assert not status or ADVICE.search(output) or "holds other work" in output, "a dead end"
        if self.random.random() < 0.5:
            self.follow(person, output)

    def release(self, person):
        has_two = (person.root / "patches/two").exists()
        return "two" if has_two and self.random.random() < 0.3 else "one"

    def written(self, person, release, text):
        """`text` with one line added, changed, replaced or deleted."""
        self.number += 1
        word, lines = f"{release}_{self.number}", text.splitlines(keepends=True)
        rows = [n for n, line in enumerate(lines) if re.match(r"    (\w+ = |assert |# )", line)]
        own = [n for n in rows if WORD.search(lines[n])]
        row = self.random.choice(own if own and self.random.random() < 0.4 else rows)
        old = lines[row]
        choices = [f"{old}    {word} = 1\n", f"{old}    # {word}\n", f"{old[:-1]}  # {word}\n"]
        choices += [f"    {word} = 2\n", ""] if re.match(rf"    (# )?{WORD.pattern}", old) else []
        lines[row] = self.random.choice(choices)
        self.withdrawn[person] |= set(WORD.findall(old)) - set(WORD.findall(lines[row]))
        self.note(person, "line written" if lines[row] else "line deleted", repr((old, lines[row])))
        return "".join(lines)

    def edit(self, person):
        release, path = self.release(person), self.random.choices(FILES, (7, 3, 1))[0]
        file, flags = person.file(path, release), ("--release", release)
        if path != NEW and (not file.exists() or self.random.random() < 0.3):
            self.verb(person, "edit", path, *flags)
        if not file.parent.exists():
            self.verb(person, "apply", *flags)
        self.resolve(person)
        file.write_text(
            self.written(person, release, text_of(file) or "def test_n():\n    n = 1\n")
        )
        if self.random.random() < 0.85:
            self.try_verb(person, "refresh", path, *flags)
        if self.random.random() < 0.5:
            self.commit(person)

    def any_verb(self, person):
        verb = self.random.choice(("adapt", "adapt", "apply", "apply", "refresh", "status"))
        self.try_verb(person, verb, "--release", self.release(person))

    def change_adapters(self, person):
        (person.root / "adapters/tests.toml").write_text(adapter := self.random.choice(ADAPTERS))
        self.note(person, "adapters changed", adapter)
        self.try_verb(person, "adapt")

    def upgrade(self, person):
        wanted = {path: self.stored(person, "one", path) for path in FILES}
        _, output = self.verb(person, "upgrade", "--to", "two")
        told = output.partition("In conflict")[2]
        for path, words in wanted.items():
            if f"{path}:" not in told and f"{path}: its patch was changed" not in output:
                assert words - self.withdrawn[person] <= self.stored(person, "two", path)
        if self.random.random() < 0.7:
            self.follow(person, output)

    def before_a_run(self, person):
        workspace = Workspace.require(person.root)
        try:
            make_current(workspace.release().build, workspace, workspace.release())
        except TorchgraftError as error:
            self.note(person, "run stopped", str(error))
            assert ADVICE.search(str(error)), "a dead end"
            self.follow(person, str(error))
            return
        self.note(person, "run allowed")
        for path in FILES:
            wanted = added_words(text_of(person.patch(path))) - self.withdrawn[person]
            assert wanted <= set(WORD.findall(text_of(person.file(path))))

    def is_merging(self, person):
        return (person.root / ".git/MERGE_HEAD").exists()

    def commit(self, person):
        some = self.random.choice(([], [], [], ["patches"], ["adapters"]))
        some = [] if self.is_merging(person) else some
        if self.is_merging(person) and re.search(r"(?m)^<{7}", text_of(person.patch(RULED))):
            self.counts["markers committed"] += 1
        self.note(person, f"commit of {some[0] if some else 'all'}")
        person.commit(*some)

    def discard(self, person, commit="HEAD"):
        person.git("reset", "-q", "--hard", commit, check=False)
        person.git("clean", "-qfd")

    def check_out(self, person):
        if self.is_merging(person):
            self.commit(person)
        file = self.random.choice((person.patch(RULED), person.edits(RULED)))
        how = self.random.choice(("older commit", "older file", "deleted file"))
        self.note(person, f"checkout: {how}", file.name)
        if how == "older commit":
            self.discard(person, "HEAD~")
        elif how == "older file":
            person.git("checkout", self.random.choice(("HEAD", "HEAD~")), "--", file, check=False)
        else:
            file.unlink(missing_ok=True)

    def words_in(self, person, commit):
        found = person.git(
            "grep", "-E", "^[+-].*(one|two)_[0-9]", commit, "--", "*.patch", "*.edit", check=False
        )
        diffs = {}
        for line in found.stdout.splitlines():
            _, name, text = line.split(":", 2)
            diffs[name] = f"{diffs.get(name, '')}{text}\n"
        return {(name, word) for name, diff in diffs.items() for word in added_words(diff)}

    def merge(self, person):
        (other,) = (each for each in self.people if each is not person)
        if self.random.random() < 0.7:
            self.commit(other)
        self.commit(person)
        self.discard(person)
        self.withdrawn[person] |= self.withdrawn[other]
        ours = person.git("rev-parse", "HEAD").stdout.strip()
        is_clean = person.pull(other)
        driver = "with" if person.has_driver else "without"
        self.note(person, f"merge {driver} the driver: {'clean' if is_clean else 'conflict'}")
        ancestors = person.git("merge-base", "--all", ours, "FETCH_HEAD").stdout.split()
        first, second, *bases = (self.words_in(person, c) for c in (ours, "FETCH_HEAD", *ancestors))
        for name, word in (first & second) | (first | second).difference(*bases):
            # If one side has deleted a file and upgraded, git takes that for a rename.
            texts = (text_of(person.root / each) for each in (name, name.replace("/one/", "/two/")))
            assert word in self.withdrawn[person] or word in "".join(texts)
        if not is_clean:
            self.after_conflict(person)

    def after_conflict(self, person):
        takes_sides, in_conflict = self.random.random() < 0.25, self.all_stored(person)
        for name in person.git("diff", "--name-only", "--diff-filter=U").stdout.split():
            is_ours = name.endswith((".patch", ".edit", "state.json"))
            if takes_sides or not is_ours:
                side = self.random.choice(("--ours", "--theirs")) if is_ours else "--ours"
                self.note(person, "file taken from one side", f"{name} {side}")
                person.git("checkout", side, "--", name, check=False)
        # Whoever takes both files from one side has seen the other side's lines, and deleted them.
        self.withdrawn[person] |= in_conflict - self.all_stored(person)
        if self.random.random() < 0.35:
            self.commit(person)
        if self.random.random() < 0.7:
            self.any_verb(person)

    def finish(self, person):
        """Doing as `status` says ends in patches that hold every line, and that `adapt` leaves be."""
        wanted = {each for each in self.held(person) if each[0] != "asked"}
        for release in RELEASES if (person.root / "patches/two").exists() else RELEASES[:1]:
            flags = ("--release", release)
            for verb in ("status", "adapt", "apply"):
                self.follow(person, self.verb(person, verb, *flags)[1])
            assert self.verb(person, "adapt", "--check", *flags)[0] == 0
            for _, path, word in (each for each in wanted if each[0] == release):
                is_a_copy = not word.startswith(release)  # which a later upgrade makes anew
                assert is_a_copy or word in WORD.findall(text_of(person.file(path, release)))
                assert is_a_copy or word in added_words(text_of(person.patch(path, release)))
                self.counts["lines found at the end"] += 1

    def play(self):
        weights = {
            self.edit: 9,
            self.merge: 4,
            self.any_verb: 3,
            self.change_adapters: 1.2,
            self.upgrade: 1,
            self.check_out: 1.5,
            self.before_a_run: 1,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            action(self.random.choice(self.people))
        self.merge(self.people[0])
        self.finish(self.people[0])


def remembered(rule_outputs):
    """Every history has the same upstream files, so the rules need see each only once."""
    answers = {}

    def outputs(root, files, *others):
        key = (root.name, repr(files))
        if key not in answers:
            answers[key] = rule_outputs(root, files, *others)
        return answers[key]

    return outputs


def play(seeds, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "cache")
    monkeypatch.setattr(plan, "rule_outputs", remembered(plan.rule_outputs))
    start, counts, failed = founder(tmp_path / "start"), Counter(), {}
    for seed in seeds:
        history = History(seed, start, tmp_path / str(seed), counts)
        try:
            history.play()
        except AssertionError as error:
            failed[seed] = str(error).partition("\n")[0]
            (tmp_path / f"{seed}.log").write_text("\n".join([*history.log, str(error)]))
        else:
            shutil.rmtree(tmp_path / str(seed))
    print(*(f"{count:7,} {what}" for what, count in sorted(counts.items())), sep="\n")
    assert not failed, f"{len(failed)} failed, each with a log in {tmp_path}: {failed}"


def test_a_few_histories(tmp_path, monkeypatch):
    play(range(8), tmp_path, monkeypatch)


@pytest.mark.slow
def test_many_histories(tmp_path, monkeypatch):
    first, last = os.environ.get("TORCHGRAFT_HISTORIES", "1:500").split(":")
    play(range(int(first), int(last) + 1), tmp_path, monkeypatch)
