"""Checks a merged Python file for lost, doubled and misplaced changes."""

import ast
from collections.abc import Mapping
from functools import cache, cached_property

from torchgraft.patching.merging.definitions import claims, functions, owned_lines
from torchgraft.patching.merging.items import Item
from torchgraft.source.file import SourceFile
from torchgraft.source.scopes import Scopes
from torchgraft.source.soundness import compile_failure
from torchgraft.source.syntax import Import


def compile_error(source: bytes) -> str:
    # Stored resolutions are found by the text of their conflict, so this wording must stay.
    return f"the result does not compile: {error}" if (error := compile_failure(source)) else ""


class Sides:
    """The three versions that a merge starts from."""

    def __init__(self, base: SourceFile, edited: SourceFile, target: SourceFile) -> None:
        self.base, self.edited, self.target = base, edited, target
        # Not each file's own, which refer back to it: its tree would then wait for the collector.
        self._scopes = cache(Scopes)

    @cached_property
    def base_functions(self) -> dict[str, Item]:
        return functions(self.base)

    @cached_property
    def target_functions(self) -> dict[str, Item]:
        return functions(self.target)

    def newly_undefined(self, merged: SourceFile) -> set[str]:
        names = set(self._scopes(merged).undefined)
        for side in (self.target, self.edited):
            if names:
                names -= self._scopes(side).undefined
        return names

    def lost_override(self, merged: SourceFile) -> str:
        """Names an imported name that the edit sets anew, if an import of the target undoes that."""
        old, mine, result = (
            self._scopes(each).last_bindings for each in (self.base, self.edited, merged)
        )
        for name, binding in mine.items():
            was_assigned = isinstance(old.get(name), ast.Assign)
            is_override = isinstance(binding, ast.Assign) and not was_assigned
            if is_override and isinstance(result.get(name), Import):
                return f"the patch sets {name}, and an import of the new release undoes that"
        return ""

    def lost_local(self, merged: SourceFile, origins: Mapping[str, str]) -> str:
        """Names a local variable that the edit uses and upstream has removed.

        `x = x.npu()` defines x, so it looks sound although upstream has renamed x.
        `origins` has the old names of functions that were followed.
        """
        old, new = self.base_functions, self.target_functions
        for name, item in functions(merged).items():
            before = old.get(origins.get(name, name))
            if before and name in new and new[name].text not in (item.text, before.text):
                kept = self._scopes(self.target).names_in(new[name].node)
                gone = (
                    self._scopes(self.base).names_in(before.node).assigned
                    - kept.assigned
                    - kept.read
                )
                if gone and (used := sorted(gone & self._scopes(merged).names_in(item.node).read)):
                    return f"the patch uses {used[0]} in {name}, which no longer has it"
        return ""

    def doubled(self, merged: SourceFile) -> str:
        """Names what both sides have added, as when upstream has made a backport's change itself."""
        unedited = {name: item.text for name, item in self.base_functions.items()}
        edited = {n for n, item in functions(self.edited).items() if item.text != unedited.get(n)}
        files = (self.base, self.edited, self.target, merged)
        old, mine, new, result = (claims(file, edited) for file in files)
        for name, count in result.items():
            if count > max(mine[name], new[name]) and min(mine[name], new[name]) > old[name]:
                return f"both sides add {name}"
        return ""

    def stray_edit(self, merged: SourceFile, *, by_lines: bool) -> str:
        """Names a definition that the merge changed although the edit did not.

        A merge by lines must add and remove the very lines that the edit did.
        """
        old, mine, new, result = map(owned_lines, (self.base, self.edited, self.target, merged))
        meant = {*(mine - old), *(old - mine)}
        # All lines of a definition that the edit adds, renames or removes are the edit's.
        free = {owner for owner, _ in old} ^ {owner for owner, _ in mine}
        if not by_lines:
            free |= {"", *(owner for owner, _ in meant)}
        for owner, _ in {*(result - new), *(new - result)} - meant:
            if owner not in free:
                return f"a change lands in {owner or 'the module'}, for which it was not made"
        missing = (mine - old) - result, (old - mine) & (result - mine) - (new - old)
        for owner, _ in (each for lines in missing for each in lines) if by_lines else ():
            return f"a change of {owner or 'the module'} is missing"
        return ""
