"""Turns a draft into the files that a workspace commits."""

from pathlib import Path
from typing import Any

import tomli_w

from torchgraft.adapt.patches import patch_for
from torchgraft.adapt.settings.decisions import Decision, DecisionKind, write_decisions
from torchgraft.patching import hand_edits
from torchgraft.patching.series import SERIES_NAME
from torchgraft.upgrade.migrating.drafting import Draft
from torchgraft.upgrade.migrating.summary import SET_ASIDE
from torchgraft.workspace.config import CONFIG_FORMAT, CONFIG_NAME
from torchgraft.workspace.layout import Release
from torchgraft.workspace.parallel import on_all_cores

_CHECKED = "it was moved by hand, and passes on the device as the rules move it"


class WorkspaceFiles:
    """`contents` has each file by its path in the workspace. `scratch` is a folder to work in."""

    def __init__(
        self, draft: Draft, release: Release, scratch: Path, timeout: float | None
    ) -> None:
        self._draft, self.release, self._scratch = draft, release, scratch
        self.histories = {path: draft.history(path) for path in draft.edited}
        self.left_over = dict(draft.hand.left_over(set(draft.taken)))
        self.capabilities = sorted(draft.claimed_capabilities())
        self.contents = draft.vendor.profiles(self.capabilities)
        self._add(release.workspace.root / CONFIG_NAME, self._config(timeout))
        for name, text in draft.adapters().items():
            self._add(release.workspace.adapters / name, text)
        checked = (
            Decision(test, DecisionKind.HELD, reason=_CHECKED)
            for test in draft.in_doubt() & draft.named
        )
        write_decisions(decisions := scratch / "decisions.toml", [*draft.decisions, *checked])
        self._add(release.decisions, decisions.read_bytes() if decisions.exists() else b"")
        self._add_patches()

    def _add(self, file: Path, content: bytes) -> None:
        if content:
            self.contents[file.relative_to(self.release.workspace.root).as_posix()] = content

    def _config(self, timeout: float | None) -> bytes:
        own, release = self._draft.vendor.own_file, self.release
        settings: dict[str, Any] = {
            "version": CONFIG_FORMAT.version,
            "release": release.name,
            "backend": own.stem.lower() if own else self._draft.vendor.backend,
            "releases": {release.name: {"source": release.config.source}},
        }
        return tomli_w.dumps(settings | ({"run": {"timeout": timeout}} if timeout else {})).encode()

    def _patch_and_edits(self, path: str) -> tuple[bytes, bytes]:
        draft, history = self._draft, self.histories[path]
        patch = patch_for(draft.places, path, draft.settings[path], draft.outputs[path], history)
        if not hand_edits.write_edits(self._scratch, path, history):
            return patch, b""
        return patch, hand_edits.edits_path(self._scratch, path).read_bytes()

    def _add_patches(self) -> None:
        release, hand, paths = self.release, self._draft.hand, sorted(self.histories)
        made = dict(zip(paths, on_all_cores(self._patch_and_edits, paths, chunk=16), strict=True))
        own = {f"{path}.patch": patch for path, (patch, _) in made.items() if patch}
        # What stays of a patch of several files must not pass for the rules' patch of one of them.
        is_named = {f"{path}.patch" for path in paths}.__contains__
        kept = {
            f"{name.removesuffix('.patch')}-rest.patch" if is_named(name) else name: text
            for name, text in self.left_over.items()
        }
        for name, text in (kept | own).items():
            self._add(release.patches / name, text)
        for path, (_, edits) in made.items():
            self._add(hand_edits.edits_path(release.edits, path), edits)
        for applied in (each for each in hand.applied if each.error):
            self._add(release.patches / (applied.patch + SET_ASIDE), hand.text(applied.patch))
        if kept and hand.patches.series():
            self._add(
                release.patches / SERIES_NAME, "".join(f"{name}\n" for name in kept | own).encode()
            )
