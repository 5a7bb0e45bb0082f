"""Which files `adapt` is about, and the settings of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from torchgraft.adapt.adapter_checks import idle_parts, misspelt_releases, unread_files
from torchgraft.adapt.adapters import (
    Adapter,
    all_adapters,
    file_settings,
    own_rule_files,
    settings_from_header,
)
from torchgraft.adapt.batch import RuleOutput, helper_index, rule_outputs
from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.decisions import Decision, read_decisions, taken_back
from torchgraft.adapt.exports import exported_names
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.stage import FileSettings
from torchgraft.backends.profile import load_profile
from torchgraft.backends.vocabulary import Vocabulary, built_in_vocabulary, vocabulary_or_built_in
from torchgraft.errors import TorchgraftError
from torchgraft.patching.folder import patch_files, patch_name, patched_paths
from torchgraft.patching.hand_edits import edited_paths
from torchgraft.patching.header import Origin, header_value, origin_of
from torchgraft.patching.model import PatchError
from torchgraft.patching.reader import patch_bytes
from torchgraft.upstream.shared_helpers import HELPER_FOLDER, is_shared_helper
from torchgraft.workspace.places import Places
from torchgraft.workspace.selectors import Selector, python_files, select
from torchgraft.workspace.tables import as_table, parse_json


def own_patch(places: Places, path: str) -> Path:
    return places.patches / f"{path}.patch"


class Plan:
    def __init__(self, places: Places, decisions: Sequence[Decision] | None = None) -> None:
        self.places = places
        self.own_rules = own_rule_files(places.adapters)
        names = [each.name for each in all_rules(self.own_rules)]
        self._all_adapters = all_adapters(places.adapters, names)
        self.adapters = [each for each in self._all_adapters if each.holds_for(places.name)]
        self.files = [
            path
            for path in python_files(places.upstream, "test")
            if not (places.upstream / path).is_symlink()
        ]
        self.decisions = read_decisions(places.decisions) if decisions is None else decisions
        self.warnings: list[str] = []
        # Patches with our header at their own place, and the files that all others touch.
        self.ours: dict[str, bytes] = {}
        self.foreign: dict[str, list[Path]] = {}
        for file in patch_files(places.patches):
            path = patch_name(file, places.patches).removesuffix(".patch")
            try:
                data = patch_bytes(file)
            except PatchError as error:
                raise TorchgraftError(f"{file}: {error}.") from error
            if origin_of(data, file) != Origin.HAND and f"diff --git a/{path} ".encode() in data:
                self.ours[path] = data
            else:
                for target in patched_paths(file, places.patches):
                    self.foreign.setdefault(target, []).append(file)

    @cached_property
    def _exported(self) -> dict[str, tuple[str, ...]]:
        return exported_names(self.places.upstream, self.files)

    @cached_property
    def _taken_back(self) -> dict[str, tuple[tuple[str, str], ...]]:
        return taken_back(self.decisions)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """It knows the workspace's own backends, if there is a workspace."""
        if not self.places.fetched_for:
            return built_in_vocabulary(self.places.version)
        workspace, version = self.places.fetched_for.workspace, self.places.version
        known, warnings = vocabulary_or_built_in(
            workspace.config.backend, workspace.profiles, version
        )
        self.warnings += warnings
        return known

    @cached_property
    def _backend(self) -> str | None:
        """The device type of the workspace's backend."""
        if not self.places.fetched_for:
            return None
        workspace = self.places.fetched_for.workspace
        try:
            return load_profile(workspace.config.backend, workspace.profiles).device_type
        except TorchgraftError:
            return workspace.config.backend  # `vocabulary` warns of this

    def base_settings(self, path: str) -> FileSettings:
        return FileSettings(
            version=self.places.version,
            taken_back=self._taken_back.get(path, ()),
            exported=self._exported.get(Path(path).stem, ()),
            vocabulary=self.vocabulary,
            backend=self._backend,
        )

    def recorded_settings(self, path: str, patch: bytes) -> FileSettings:
        where = f"{own_patch(self.places, path)}: its options line"
        options = as_table(parse_json(header_value(patch, "options") or "{}", where), where)
        return settings_from_header(options, self.base_settings(path))

    def standing_settings(self, path: str) -> FileSettings:
        """By the adapters; else as its patch was made; else no rule applies."""
        base = self.base_settings(path)
        if settings := file_settings(path, self.adapters, base):
            return settings
        if path in self.ours:
            return self.recorded_settings(path, self.ours[path])
        return replace(base, tests=())

    def idle_settings(self) -> Iterator[str]:
        """Warnings about what the adapters say to no effect."""
        if self.places.adapters:
            yield from unread_files(self.places.adapters)
        if self.places.release:
            yield from misspelt_releases(self._all_adapters, self.places.release)
        for adapter in self.adapters:
            yield from idle_parts(adapter, self.places.upstream, self.files)

    def _standing_selection(self, move: bool, keep_cpu: bool) -> dict[str, FileSettings]:
        patched = {*self.ours, *edited_paths(self.places.edits)}
        found = {}
        for path in (*self.files, *self.shared_helpers):
            if path in patched or any(adapter.tests_in(path) for adapter in self.adapters):
                settings = self.standing_settings(path)
                if move and not is_shared_helper(path):
                    keeps_cpu = keep_cpu or settings.keeps_cpu
                    settings = replace(settings, moved=settings.tests, keeps_cpu=keeps_cpu)
                found[path] = settings
        return found

    def selected(
        self, selectors: Sequence[str], move: bool, *, keep_cpu: bool = False
    ) -> dict[str, FileSettings]:
        """With no selector: what the adapters name and what has a patch, or else all of `test/`."""
        parsed = tuple(Selector.parse(text, self.places.upstream) for text in selectors)
        if not parsed and self.adapters:
            return self._standing_selection(move, keep_cpu)
        known = [*self.files, *self.shared_helpers]
        chosen = select(parsed, known, self.places.upstream) if parsed else self.files
        adapters = [
            *self.adapters,
            Adapter(
                "the command line", parsed or (Selector("test"),), move=move, keep_cpu=keep_cpu
            ),
        ]
        found = {path: file_settings(path, adapters, self.base_settings(path)) for path in chosen}
        if not parsed:  # also if no test needs them any more
            found |= {p: self.standing_settings(p) for p in self.shared_helpers if p in self.ours}
        return {path: settings for path, settings in found.items() if settings}

    def helper_settings(self, path: str) -> FileSettings:
        """With these a file is adapted, as a whole, if a test in another file needs that."""
        standing = self.standing_settings(path)
        if any(each.excludes(path) for each in self.adapters) or path in self.foreign:
            return replace(standing, tests=())
        return replace(standing, tests=("",))

    @cached_property
    def index(self) -> HelperIndex:
        return helper_index(self.places.upstream, self.own_rules, self.helper_settings)

    @cached_property
    def shared_helpers(self) -> list[str]:
        return list(filter(is_shared_helper, python_files(self.places.upstream, HELPER_FOLDER)))

    def with_helpers(
        self, files: Mapping[str, FileSettings]
    ) -> tuple[dict[str, FileSettings], dict[str, RuleOutput]]:
        """The files, and those whose patches they need, with the output of each."""
        files, outputs = dict(files), self.outputs(files)
        while due := {
            path: replace(files[path], tests=("",)) if path in files else self.helper_settings(path)
            for output in outputs.values()
            for path in output.helpers
            if path not in files or files[path].tests != ("",)
        }:
            files |= due
            outputs |= self.outputs(due)
        return files, outputs

    def outputs(self, files: Mapping[str, FileSettings]) -> dict[str, RuleOutput]:
        ruled = {
            path: settings
            for path, settings in files.items()
            if settings.tests and path.endswith(".py")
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
        return {path: outputs.get(path, RuleOutput()) for path in files}
