"""Lays the patches under review on each other, as `apply` does, so that each is seen in its place."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.patchset import PatchedTree
from torchgraft.review.inputs import Input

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
    stands_alone = not (given.folder or PatchedTree(tree.upstream).apply_patch("", patch).error)
    tree.apply_patch(given.name, patch)
    return given if stands_alone else replace(given, earlier=earlier)


def stacked(inputs: Sequence[Input], upstream: Path | None) -> list[Input]:
    """Gives each patch what earlier ones made of its files. Only those that share one are applied."""
    names = [set(_FILE_NAME.findall(each.content)) if each.is_patch else set() for each in inputs]
    counts = Counter(name for each in names for name in each)
    trees = {each.folder: PatchedTree(upstream) for each in inputs if upstream}
    return [
        _on_tree(each, trees[each.folder]) if trees and any(counts[n] > 1 for n in own) else each
        for each, own in zip(inputs, names, strict=True)
    ]
