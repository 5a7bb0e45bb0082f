"""Works out which files `adapt` is about, and the settings of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from torchgraft.adapt.adapter_checks import (
    idle_parts,
    misspelt_releases,
    names_a_test,
    selector_problem,
    unread_files,
)
from torchgraft.adapt.batch import RuleOutput, helper_index, rule_outputs
from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.settings.adapters import (
    all_adapters,
    file_settings,
    own_rule_files,
    settings_from_header,
)
from torchgraft.adapt.settings.decisions import Decision, read_decisions, taken_back
from torchgraft.adapt.settings.exports import exported_names
from torchgraft.adapt.settings.file_settings import (
    NOTHING,
    WHOLE_FILE,
    FileSettings,
    Selection,
    covers,
)
from torchgraft.adapt.settings.selection import (
    beyond,
    readmitted,
    selection_of,
    single_tests,
    undone,
    union_of,
    united,
    with_asked,
    with_selection,
    without,
)
from torchgraft.backends.profile import has_profile, load_profile
from torchgraft.backends.vocabulary import (
    Vocabulary,
    built_in_vocabulary,
    load_vocabulary,
    vocabulary_or_built_in,
)
from torchgraft.errors import TorchgraftError
from torchgraft.ids import join_name
from torchgraft.patching.diffs.header import Origin, header_value, origin_of
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import patch_bytes
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hand_edits import edited_paths
from torchgraft.patching.hunks import patched_by
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.source.units import Test
from torchgraft.upstream.added_modules import (
    AddedModule,
    added_modules,
    is_added_module,
    is_added_path,
)
from torchgraft.upstream.shared_helpers import HELPER_FOLDER, is_shared_helper
from torchgraft.workspace.places import Places
from torchgraft.workspace.selectors import Selector, python_files, select
from torchgraft.workspace.upstream_layout import python_files_of_tests


def own_patch(places: Places, path: str) -> Path:
    return places.patches / f"{path}.patch"


class Plan:
    """A release's files, patches and adapters, from which the settings of each file follow."""

    def __init__(self, places: Places, decisions: Sequence[Decision] | None = None) -> None:
        self.places = places
        self.own_rules = own_rule_files(places.adapters)
        names = [each.name for each in all_rules(self.own_rules)]
        self._all_adapters = all_adapters(places.adapters, names)
        self.adapters = [each for each in self._all_adapters if each.holds_for(places.name)]
        self.files = [
            path
            for path in python_files_of_tests(places.upstream)
            if not ((places.upstream / path).is_symlink() or self._holds_added_module(path))
        ]
        self.decisions = read_decisions(places.decisions) if decisions is None else decisions
        self.warnings: list[str] = []
        # Patches with our header at their own place, and the files that all others touch.
        self.ours: dict[str, bytes] = {}
        self.foreign: dict[str, list[str]] = {}
        self.patches = PatchSet.of(places)
        for name in self.patches.present():
            file, path = self.patches.file(name), name.removesuffix(".patch")
            try:
                data = patch_bytes(file)
            except PatchError as error:
                raise TorchgraftError(f"{file}: {error}.") from error
            if origin_of(data, file) != Origin.HAND and f"diff --git a/{path} ".encode() in data:
                self.ours[path] = data
            else:
                for target in self.patches.paths(name):
                    self.foreign.setdefault(target, []).append(name)

    def original(self, path: str) -> bytes | None:
        """Returns upstream's file. It has none for a module that the rules add."""
        file = self.places.upstream / path
        return file.read_bytes() if file.is_file() else None

    def _holds_added_module(self, path: str) -> bool:
        """Tells whether upstream has taken in a module of ours, as a vendor's fork may have."""
        return is_added_path(path) and is_added_module(self.original(path) or b"")

    @cached_property
    def modules(self) -> dict[str, AddedModule]:
        """The modules that the rules add where a patch needs them, by their paths."""
        by_hand = [
            path
            for path, names in self.foreign.items()
            if is_added_path(path) and not any(map(is_added_module, map(self.patches.read, names)))
        ]
        taken = filter(is_added_path, (*self.files, *self.shared_helpers, *by_hand))
        return {each.path: each for each in added_modules(self.places.upstream, list(taken))}

    def is_ruled(self, path: str) -> bool:
        """Tells whether the rules can make the file's patch."""
        return path in self.modules or (self.places.upstream / path).is_file()

    @cached_property
    def _exported(self) -> dict[str, tuple[str, ...]]:
        return exported_names(self.places.upstream, self.files)

    @cached_property
    def _taken_back(self) -> dict[str, tuple[tuple[str, str], ...]]:
        return taken_back(self.decisions)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The names of devices and gates, with the workspace's own backends if there is one."""
        if not self.places.fetched_for:
            return built_in_vocabulary(self.places.version)
        workspace, version = self.places.fetched_for.workspace, self.places.version
        backend: str | None = workspace.config.backend
        if not has_profile(workspace.config.backend, workspace.profiles):
            # Patches are the same for every backend, so they can be made before its profile is.
            self.warnings += vocabulary_or_built_in(backend, workspace.profiles)[1]
            backend = None
        return load_vocabulary(backend, workspace.profiles, version)

    @cached_property
    def _backend(self) -> str | None:
        """The device type of the workspace's backend."""
        if not self.places.fetched_for:
            return None
        workspace = self.places.fetched_for.workspace
        backend, folder = workspace.config.backend, workspace.profiles
        return (
            load_profile(backend, folder).device_type if has_profile(backend, folder) else backend
        )

    @cached_property
    def _asked_backend(self) -> str | None:
        """The device type that `--backend` names, if it changes what the rules write."""
        device = self.vocabulary.accelerators.get(self.places.backend or "")
        return device.device_type if device and device.allow_argument else None

    def base_settings(self, path: str) -> FileSettings:
        return FileSettings(
            version=self.places.version,
            taken_back=self._taken_back.get(path, ()),
            exported=self._exported.get(Path(path).stem, ()),
            vocabulary=self.vocabulary,
            backend=self._backend,
            added_modules=tuple(self.modules.values()),
        )

    def recorded_settings(self, path: str, patch: bytes) -> FileSettings:
        where = f"{own_patch(self.places, path)}: its options line"
        return settings_from_header(header_value(patch, "options"), where, self.base_settings(path))

    def adapter_settings(self, path: str, asked: Selection = NOTHING) -> FileSettings | None:
        """Returns the settings that adapters give a file, or None if none names it."""
        settings = file_settings(path, self.adapters, self.base_settings(path))
        return with_asked(settings, asked) if settings else None

    def standing_settings(self, path: str) -> FileSettings:
        """Returns the settings that hold for a file when no command selects it.

        They are the adapters', with what commands added. Without an adapter they are those that its
        patch records, and without a patch they select no test.
        """
        if path in self.modules:
            return self.base_settings(path)
        recorded = replace(self.base_settings(path), tests=())
        if path in self.ours:
            recorded = self.recorded_settings(path, self.ours[path])
        return self.adapter_settings(path, recorded.asked) or recorded

    def idle_settings(self) -> Iterator[str]:
        """Yields warnings about the parts of adapters that have no effect."""
        if self.places.adapters:
            yield from unread_files(self.places.adapters)
        if self.places.release:
            yield from misspelt_releases(self._all_adapters, self.places.release)
        for adapter in self.adapters:
            yield from idle_parts(adapter, self.places.upstream, self.files)

    def _added(
        self,
        path: str,
        names: tuple[str, ...],
        move: bool,
        keep_cpu: bool,
        named: Sequence[str] = (),
    ) -> FileSettings:
        """Returns the file's standing settings, with these tests added."""
        standing, moves = self.standing_settings(path), move and not is_shared_helper(path)
        moved = names if moves else ()
        wanted = Selection(names, moved, moved if keep_cpu else (), single_tests(named))
        if own := self.adapter_settings(path):
            return with_asked(own, united(standing.asked, beyond(wanted, selection_of(own))))
        settings = with_selection(standing, united(selection_of(standing), wanted))
        settings = replace(settings, asked_backend=self._asked_backend or settings.asked_backend)
        if not self.places.adapters:
            return settings
        # An adapter that comes later may narrow a plain `adapt`, but nothing that was singled out.
        singled_out = beyond(wanted, Selection(WHOLE_FILE if "" in names else ()))
        return replace(settings, asked=united(standing.asked, singled_out))

    def _standing_selection(self, move: bool, keep_cpu: bool) -> dict[str, FileSettings]:
        patched = {*self.ours, *edited_paths(self.places.edits)}
        found = {}
        for path in (*self.files, *self.shared_helpers):
            if path in patched or any(adapter.tests_in(path) for adapter in self.adapters):
                found[path] = self.standing_settings(path)
                if move:
                    found[path] = self._added(path, found[path].tests, move, keep_cpu)
        return found

    def _names_by_file(self, selectors: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Returns the selected test names of each file that has such a test."""
        upstream = self.places.upstream
        parsed = [Selector.parse(text, upstream) for text in selectors if text not in self.modules]
        if not parsed:
            return {}
        found = {}
        for path, own in select(parsed, [*self.files, *self.shared_helpers], upstream).items():
            due = (s for s in own if s.path == path or names_a_test(s, upstream, path))
            if names := tuple(join_name(each.names) for each in due):
                found[path] = names
        return found

    def _tests(self, path: str) -> list[Test]:
        try:
            return SourceFile(path, source_bytes(self.places.upstream / path)).outline.tests
        except (UnreadableSource, RecursionError):
            return []

    def spelt(self, path: str, settings: FileSettings, spelling: str) -> FileSettings:
        """Returns the settings with a command's spelling. An adapter's file keeps the adapter's."""
        adapter = next((each for each in self.adapters if each.tests_in(path)), None)
        if adapter and spelling != settings.spelling:
            cause = f"it names {path}, so --spelling would not last. Add: spelling = {spelling!r}"
            raise adapter.where.error(cause, "tests")
        return replace(settings, spelling=spelling)

    def _serves_tests(self, path: str) -> bool:
        """Tells whether the file has tests, or tests may use it. A script or a sample does not."""
        stem = Path(path).stem
        is_used = stem in ("conftest", "__init__") or stem in self._exported
        return (
            is_used
            or "test" in stem.split("_")
            or b"def test" in source_bytes(self.places.upstream / path)
        )

    def selected(
        self, selectors: Sequence[str], move: bool, *, keep_cpu: bool = False, insist: bool = False
    ) -> dict[str, FileSettings]:
        """Returns the settings of each selected file.

        With no selector, those are what adapters name and what has a patch, or else all tests.
        What is selected adds to what each file's patch was made for. With `insist`, a test that is
        selected by its own name is moved even where reading is unsure.
        """
        if not selectors and self.adapters:
            return self._standing_selection(move, keep_cpu)
        if not selectors:
            found = {
                path: self._added(path, WHOLE_FILE, move, keep_cpu)
                if self._serves_tests(path)
                else self.standing_settings(path)
                for path in self.files
            }
            # Also if no test needs them any more.
            helpers = (path for path in self.shared_helpers if path in self.ours)
            return found | {path: self.standing_settings(path) for path in helpers}
        found = {}
        for path, names in self._names_by_file(selectors).items():
            named = names if move and insist else ()
            settings = found[path] = self._added(path, union_of(names), move, keep_cpu, named)
            if settings.excluded and not self.adapter_settings(path):
                found[path] = readmitted(settings, union_of(names), self._tests(path))
        return found

    def with_undone(
        self, files: Mapping[str, FileSettings], selectors: Sequence[str]
    ) -> dict[str, FileSettings]:
        """Adds to `files` those whose changes `selectors` take back. An adapter's changes stay."""
        found = dict(files)
        for path, names in self._names_by_file(selectors).items():
            settings = found.get(path) or self.standing_settings(path)
            tests = [] if "" in names else self._tests(path)
            if not (own := self.adapter_settings(path)):
                found[path] = undone(settings, names, tests)
                continue
            found[path] = with_asked(own, without(settings.asked, names, tests))
            is_named = any(covers(names, test) and covers(own.tests, test) for test in tests)
            before, after = (self.outputs({path: s})[path].diff for s in (settings, found[path]))
            if before and before == after and (is_named or "" in names):
                adapter = next(each for each in self.adapters if each.tests_in(path))
                cause = f"it names what --undo would take back in {path}. Add that to its exclude."
                raise adapter.where.error(cause, "tests")
        return found

    def check(self, selectors: Sequence[str]) -> None:
        """Raises if a selector matches no file or no test."""
        upstream, known = self.places.upstream, [*self.files, *self.shared_helpers]
        for selector in (Selector.parse(t, upstream) for t in selectors if t not in self.modules):
            select([selector], known, upstream)
            if problem := selector_problem(selector, upstream, known):
                raise TorchgraftError(problem)

    def helper_settings(self, path: str) -> FileSettings:
        """Returns the settings for adapting a whole file because another file's test needs it."""
        standing = self.standing_settings(path)
        if any(each.excludes(path) for each in self.adapters) or path in self.foreign:
            return replace(standing, tests=())
        return replace(standing, tests=("",))

    @cached_property
    def index(self) -> HelperIndex:
        return helper_index(
            self.places.upstream, self.own_rules, self.helper_settings, self.vocabulary
        )

    @cached_property
    def shared_helpers(self) -> list[str]:
        paths = filter(is_shared_helper, python_files(self.places.upstream, HELPER_FOLDER))
        return [path for path in paths if not self._holds_added_module(path)]

    def with_helpers(
        self, files: Mapping[str, FileSettings]
    ) -> tuple[dict[str, FileSettings], dict[str, RuleOutput]]:
        """Adds the helpers whose patches the files need, and returns the settings and outputs of all."""
        files, outputs = dict(files), self.outputs(files)
        while due := {
            path: replace(files[path], tests=("",)) if path in files else self.helper_settings(path)
            for output in outputs.values()
            for path in output.helpers
            if path not in self.modules and (path not in files or files[path].tests != ("",))
        }:
            files |= due
            outputs |= self.outputs(due)
        return files, outputs

    def outputs(self, files: Mapping[str, FileSettings]) -> dict[str, RuleOutput]:
        ruled = {
            path: settings
            for path, settings in files.items()
            if settings.tests and path.endswith(".py") and path not in self.modules
        }
        context = (
            self.files,
            self.shared_helpers,
            self.adapters,
            self.decisions,
            sorted(self.foreign),
        )
        upstream = self.places.upstream
        outputs = rule_outputs(upstream, ruled, self.own_rules, self.index, ascii(context))
        due = (p for p in files if p in self.modules and files[p].tests and not self.original(p))
        for path, diff in make_diffs({p: (None, self.modules[p].content) for p in due}).items():
            outputs[path] = RuleOutput(["definitions"], diff=diff)
        return {path: outputs.get(path, RuleOutput()) for path in files}

    def standing_output(self, path: str) -> RuleOutput:
        """Returns what the rules make of one file under its standing settings."""
        return self.outputs({path: self.standing_settings(path)})[path]

    def by_rules(self, path: str, output: RuleOutput) -> bytes:
        """Returns the content of an upstream file with the rules' changes."""
        return patched_by(self.original(path) or b"", output.diff)
