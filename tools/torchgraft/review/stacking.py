"""Lays the patches under review on each other, as `apply` does, so that each is seen in its place."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet, in_natural_order
from torchgraft.patching.patchset import PatchedTree
from torchgraft.review.inputs import Input, name_in_set

_FILE_NAME = re.compile(rb"\n(?:\+\+\+ |rename to )(?:\S*/)?([^\s/]+)")


def tree_under(given: Input, upstream: Path) -> PatchedTree:
    """Returns upstream, with what earlier patches did to the files of this one."""
    tree = PatchedTree(upstream)
    tree.start_from(given.earlier)
    return tree


def _on_tree(given: Input, tree: PatchedTree) -> Input:
    try:
        patch = parse_patch(given.content)
    except PatchError:
        return given
    paths = {path for diff in patch.files for path in (diff.old, diff.new) if path in tree.files}
    earlier = {path: version for path in paths if path and (version := tree.version(path))}
    # Patches that are named one by one may be alternatives, and not a set.
    stands_alone = not (given.patches or PatchedTree(tree.upstream).apply_patch("", patch).error)
    tree.apply_patch(given.name, patch)
    return given if stands_alone else replace(given, earlier=earlier)


def _whole_set(patches: PatchSet, given: Sequence[Input]) -> Iterator[Input]:
    """Yields all patches of a set in order. Those that are not under review come from its folder."""
    by_name = {name_in_set(each.name, patches): each for each in given}
    for name in patches.names():
        with suppress(PatchError):  # it is reported when it is reviewed itself
            yield by_name.get(name) or Input("", patches.read(name), patches=patches)


def _with_neighbours(given: Input, upstream: Path) -> Input:
    """Lays a patch that was named alone, and does not apply so, on those before it in its folder."""
    file, tree = Path(given.name), tree_under(given, upstream)
    beside = PatchSet(file.parent)
    if not tree.apply_named(beside, file.name, given.content).error:
        return given
    tree = PatchedTree(upstream)
    names = (each.name for each in file.parent.glob("*") if each.name.endswith(PATCH_SUFFIXES))
    for name in sorted(names, key=in_natural_order):
        if in_natural_order(name) < in_natural_order(file.name):
            tree.apply_named(beside, name)
    fits = not tree.copy().apply_named(beside, file.name, given.content).error
    return _on_tree(replace(given, patches=beside), tree) if fits else given


def stacked(inputs: Sequence[Input], upstream: Path | None) -> list[Input]:
    """Gives each patch the files that those before it have left. Only shared files are patched."""
    if not upstream:
        return list(inputs)
    sets: dict[PatchSet | None, list[Input]] = {}
    for each in filter(attrgetter("is_patch"), inputs):
        sets.setdefault(each.patches, []).append(each)
    laid = {}
    for patches, given in sets.items():
        ordered = list(_whole_set(patches, given)) if patches else given
        names = [set(_FILE_NAME.findall(each.content)) for each in ordered]
        counts, tree = Counter(name for each in names for name in each), PatchedTree(upstream)
        for each, own in zip(ordered, names, strict=True):
            on_top = _on_tree(each, tree) if any(counts[name] > 1 for name in own) else each
            laid[each.name] = on_top if patches else _with_neighbours(on_top, upstream)
    return [laid.get(each.name, each) for each in inputs]
