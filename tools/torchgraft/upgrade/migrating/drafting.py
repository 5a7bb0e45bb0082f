"""Drafts the workspace: what the rules make of each hand-patched file, and the edits that remain."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.engine import substituted
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.decisions import Decision
from torchgraft.adapt.settings.file_settings import FileSettings, Substitution
from torchgraft.adapt.writing.preamble import PREAMBLE, with_preamble
from torchgraft.backends.capabilities import Capability
from torchgraft.ids import TestId, file_of
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hand_edits import History
from torchgraft.patching.merging.joining import line_distance
from torchgraft.source.parsing import UnreadableSource
from torchgraft.source.scopes import undefined_names
from torchgraft.source.syntax import is_test_name
from torchgraft.upgrade.migrating.adapter_files import AdapterFiles
from torchgraft.upgrade.migrating.cutting import Clash, Cut, HandEdits, Ruled, cut_down
from torchgraft.upgrade.migrating.hand_patches import HandPatches, reason_of
from torchgraft.upgrade.migrating.imports import imported_by, imports_of
from torchgraft.upgrade.migrating.preambles import find_preambles, without_preamble
from torchgraft.upgrade.migrating.spelling import Spelling
from torchgraft.upgrade.migrating.substitutions import find_gate_deletions, find_substitutions
from torchgraft.upgrade.migrating.vendor import Vendor
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.places import Places

_NEW_TENSORS = "its hand edit may make CPU tensors, which the rules would not move"


@dataclass(frozen=True)
class Edited:
    """A file after the rules, and after what remains of each of its hand patches."""

    by_rules: bytes
    after: dict[str, bytes] = field(default_factory=dict)  # by the name of the patch
    opened: Collection[str] = ()  # these two are as in `Cut`
    moved_by_hand: Collection[str] = ()
    problem: str = ""  # why it cannot be made so
    function: str = ""  # that has the problem

    @property
    def final(self) -> bytes:
        return next(reversed(self.after.values()), self.by_rules)


def _new_undefined(content: bytes, by_hand: bytes) -> str:
    """Says what is wrong with a file that was right with its hand patch, or returns nothing."""
    try:
        names = undefined_names(content)
        names -= undefined_names(by_hand) if names else names
    except (SyntaxError, ValueError) as error:
        return f"the result would not compile: {error}"
    return f"{', '.join(sorted(names))} would be undefined" if names else ""


def _test_ids(path: str, functions: Iterable[str]) -> set[str]:
    tests = (name for name in functions if is_test_name(name.rpartition(".")[2]))
    return {str(TestId.of_dotted(path, name)) for name in tests}


class Draft:
    """The workspace as it would be written now. A file falls back step by step to its hand patch.

    First some of its tests are `held`, so that the rules leave them. Then it is `unruled`, with
    only its preamble. Last, it is kept `by_hand`. Each of these maps has the reason.
    """

    def __init__(self, hand: HandPatches, places: Places, vendor: Vendor, *, move: bool) -> None:
        """`places` has empty folders for adapters and patches, in which it tries them."""
        self.hand, self.places, self.vendor, self._move = hand, places, vendor, move
        self.held: dict[str, str] = {}
        self.unruled: dict[str, str] = {}
        self.by_hand: dict[str, str] = {}
        self.named: set[str] = set()  # tests that the rules move even in doubt
        self.settings: dict[str, FileSettings] = {}
        self.outputs: dict[str, RuleOutput] = {}
        self.edited: dict[str, Edited] = {}
        self.plan = plan = Plan(places, ())
        self.versions = hand.versions({*plan.files, *plan.shared_helpers})
        self._adapter_files = AdapterFiles([*plan.files, *plan.shared_helpers])
        self._upstream = {path: (places.upstream / path).read_bytes() for path in self.versions}
        tests = {
            path: (self._upstream[path], hand.tree.read(path) or b"")
            for path in self.versions.keys() & plan.files
        }
        modules = {part.removesuffix(".py") for path in plan.files for part in path.split("/")}
        self.shared = find_preambles(tests, modules, vendor.package)
        self._spelling = Spelling(plan.vocabulary)
        self._edits = {path: self._hand_edits(path) for path in self.versions}
        self._stale = set(self.versions)
        self._alone = {
            p: next(iter(self._edits[p].values())) for p in tests if len(self._edits[p]) == 1
        }
        self._exported = self._words_of_importers()
        self.substitutions: dict[str, tuple[Substitution, ...]] = {}
        self._substitute(find_substitutions(self._alone))
        for path in tests if move else ():
            functions = (
                name for each in self._edits[path].values() for name in each.with_new_tensors()
            )
            self.hold(_test_ids(path, functions), _NEW_TENSORS)

    def _hand_edits(self, path: str) -> dict[str, HandEdits]:
        """Returns what the file's patches have done after each of them, by their names."""
        keys = self.shared[path].keys if path in self.shared else ()
        try:
            return {
                name: HandEdits(
                    self._upstream[path],
                    without_preamble(text, keys) if keys else text,
                    self._spelling,
                )
                for name, text in self.versions[path].items()
            }
        except (UnreadableSource, RecursionError) as error:
            self.by_hand[path] = f"it cannot be read: {error}"
            return {}

    def _substitute(self, found: Mapping[str, tuple[Substitution, ...]]) -> None:
        for path, substitutions in found.items():
            self.substitutions[path] = self.substitutions.get(path, ()) + substitutions
            self._upstream[path] = substituted(self._upstream[path], substitutions)
            self._edits[path] = self._hand_edits(path)
            self._stale.add(path)

    def _words_of_importers(self) -> dict[str, set[str]]:
        """Returns, by the last name of a module, the words in the hand edits of files that import it."""
        found: dict[str, set[str]] = {}
        for edits in (each for own in self._edits.values() for each in own.values()):
            if words := edits.words():
                for each in imports_of(edits.new.lines):
                    for module in (each.name, each.module.rpartition(".")[2]):
                        found.setdefault(module, set()).update(words)
        return found

    @property
    def taken(self) -> list[str]:
        """The files whose hand patches it replaces."""
        return [path for path in self.versions if path not in self.by_hand]

    def _is_ruled(self, path: str) -> bool:
        return path not in self.unruled and path not in self.by_hand

    def in_doubt(self) -> set[str]:
        """Returns the tests that are moved although reading is unsure of them."""
        return {
            test for path, each in self.outputs.items() for test in _test_ids(path, each.doubts)
        }

    @property
    def decisions(self) -> list[Decision]:
        return [
            Decision(t, reason=why) for t, why in self.held.items() if self._is_ruled(file_of(t))
        ]

    def adapters(self) -> dict[str, bytes]:
        """Returns the files of `adapters/`, by their names."""
        files, taken = self._adapter_files, self.taken
        ruled, unruled = list(filter(self._is_ruled, taken)), {*self.unruled, *self.by_hand}
        named = [test for test in self.named if self._is_ruled(file_of(test))]
        preambles = {path: self.shared[path].preamble for path in taken if path in self.shared}
        substitutions = {p: self.substitutions[p] for p in taken if p in self.substitutions}
        return {
            "tests.toml": files.tests(ruled, unruled, named, move=self._move),
            "preamble.toml": files.shared(preambles, substitutions),
        }

    def insist_on_moves(self, paths: Iterable[str]) -> None:
        """Names the tests of these files that only the patches move. A run must then decide."""
        for path in (path for path in paths if self._move and path in self.edited):
            if tests := _test_ids(path, self.edited[path].moved_by_hand) - self.held.keys():
                self.named |= tests
                self._stale.add(path)

    def give_up_moves(self, tests: Collection[str]) -> None:
        self.named.difference_update(tests)
        self._stale.update(map(file_of, tests))

    def hold(self, tests: Iterable[str], why: str) -> None:
        for test in tests:
            self.held[test] = why
            self._stale.add(file_of(test))

    def step_back(self, path: str, why: str) -> bool:
        """Turns the rules off for a file, or else keeps its hand patch. Returns False if both are done."""
        if path in self.by_hand or path not in self.outputs:
            return False
        is_ruled = path not in self.unruled and set(self.outputs[path].rules) - {
            PREAMBLE,
            "substitution",
        }
        if not (is_ruled or path in self.versions):
            return False
        (self.unruled if is_ruled else self.by_hand)[path] = why
        self._stale.add(path)
        return True

    def _replan(self) -> None:
        """Runs the rules over the files whose settings have changed, and over those that use them."""
        folder = self.places.adapters or Path()
        for name, text in self.adapters().items():
            write_file(folder / name, text)
        for number, (_, text) in enumerate(self.hand.left_over(set(self.taken))):
            PatchSet(self.places.patches).write(f"{number}.patch", text)
        self.plan = plan = Plan(self.places, self.decisions)
        users = (
            path for path, each in self.outputs.items() if not self._stale.isdisjoint(each.read)
        )
        due = {*self._stale, *users}
        named = {*self.taken, *self.unruled.keys() - self.by_hand.keys()}
        due -= plan.modules.keys()
        for path in due:
            for known in (self.settings, self.outputs, self.edited):
                known.pop(path, None)
        settings, outputs = plan.with_helpers(
            {
                p: plan.standing_settings(p) if p in named else plan.helper_settings(p)
                for p in sorted(due - plan.foreign.keys())
            }
        )
        self.settings, self.outputs = settings | self.settings, outputs | self.outputs
        needed = named.union(*(each.helpers for each in self.outputs.values()))
        needed = needed - plan.modules.keys() | self._add_modules(needed)
        self.outputs = {path: each for path, each in self.outputs.items() if path in needed}
        self.edited = {path: each for path, each in self.edited.items() if path in needed}
        self._stale = set()

    def _add_modules(self, files: Collection[str]) -> set[str]:
        """Adds the modules of the rules' own that these files import, and returns their paths."""
        plan = self.plan
        diffs = [each.diff for path, each in self.outputs.items() if path in files]
        used = {
            path: plan.standing_settings(path)
            for path, module in plan.modules.items()
            if path not in plan.foreign and any(map(module.is_imported_in, diffs))
        }
        self.settings |= used
        self.outputs |= plan.outputs(used)
        return set(used)

    def _ruled(self, path: str, content: bytes, output: RuleOutput) -> Ruled:
        late = self.shared[path].below_imports if path in self.shared else ()
        bound = {each.name for text in late for each in imported_by(text.encode())}
        return Ruled(
            content,
            output.freed,
            output.moved,
            self.vendor.lacking,
            bound,
            self._exported.get(Path(path).stem, ()),
        )

    def _is_better_unruled(self, path: str, by_rules: bytes, cut: Cut) -> bool:
        """Tells whether the edit would be smaller with no rules, as it takes out the gates of theirs."""
        plain = with_preamble(self._upstream[path], self.settings[path].preamble)
        edits = next(reversed(self._edits[path].values()))
        other = cut_down(edits, self._ruled(path, plain, RuleOutput()), self.vendor.package)
        return line_distance(plain, other.content) < line_distance(by_rules, cut.content)

    def _edit(self, path: str) -> Edited:
        output = self.outputs[path]
        by_rules = self.plan.by_rules(path, output)
        edits = self._edits.get(path, {})
        if output.error or all(each.is_empty for each in edits.values()):
            return Edited(by_rules, dict.fromkeys(edits, by_rules), problem=output.error)
        ruled = self._ruled(path, by_rules, output)
        try:
            cuts = {
                name: cut_down(each, ruled, self.vendor.package) for name, each in edits.items()
            }
            last = next(reversed(cuts.values()))
            if last.reopened and self._is_better_unruled(path, by_rules, last):
                raise Clash("the rules would give its tests gates, which the patch has opened")
        except (Clash, UnreadableSource, RecursionError) as error:
            return Edited(by_rules, problem=str(error), function=getattr(error, "function", ""))
        by_hand = self.hand.tree.read(path) or b""
        problem = (
            "" if last.content in (by_rules, by_hand) else _new_undefined(last.content, by_hand)
        )
        after = {name: cut.content for name, cut in cuts.items()}
        return Edited(by_rules, after, last.opened, last.moved_by_hand, problem)

    def settle(self) -> None:
        """Brings the draft up to date with what was held or stepped back."""
        while self._stale:
            self._replan()
            due = [path for path in self.outputs if path not in self.edited]
            self.edited |= dict(zip(due, on_all_cores(self._edit, due), strict=True))
            for path in (path for path in due if self.edited[path].problem):
                edited = self.edited[path]
                if tests := _test_ids(path, [edited.function]) - self.held.keys():
                    self.hold(tests, edited.problem)
                else:
                    self.step_back(path, edited.problem)

    def make(self) -> None:
        """Makes the first draft. A gate is deleted by substitution only where the rules do not open it."""
        self.settle()
        remainders = {path: (each.by_rules, each.final) for path, each in self.edited.items()}
        self._substitute(find_gate_deletions(self._alone, remainders))
        self.settle()

    def history(self, path: str) -> History:
        edited = self.edited[path]
        history = History([edited.by_rules], [])
        for applied in (each for each in self.hand.applied if each.patch in edited.after):
            history = history.then(edited.after[applied.patch], reason_of(applied))
        return history

    def contents(self) -> dict[str, bytes | None]:
        """Returns each file that differs from upstream's."""
        return self.hand.tree.files | {path: each.final for path, each in self.edited.items()}

    def claimed_capabilities(self) -> set[str]:
        """Returns the capabilities of tests that the patches let run, and that now ask for one."""
        vocabulary, claimed = self.plan.vocabulary, set()
        for path, edited in self.edited.items():
            assigned = self.shared[path].assigned if path in self.shared else ()
            fakes_a_gate = any(
                n in vocabulary.cuda_flags or vocabulary.is_cuda_feature(n) for n in assigned
            )
            for test, capability in self.outputs[path].capabilities.items():
                if fakes_a_gate or {"", test, test.rpartition(".")[0]}.intersection(edited.opened):
                    claimed.add(capability)
        claimed &= self.vendor.open_capabilities
        # A test counts only under its rarest capability. The others of these build on Triton.
        basis = {Capability.TRITON} if claimed - {Capability.INDUCTOR} else set()
        basis |= {Capability.INDUCTOR} if claimed else set()
        return claimed | (basis & self.vendor.open_capabilities)
