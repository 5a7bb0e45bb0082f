"""Offers all that a rule imports. The built-in rules are the files beside this one.

A rule is a function that is shown nodes of a test file's syntax tree. It yields an `Edit` to
rewrite a node, `Left` to keep the tests that reach it unchanged, or `Harmless` to pass over it.
Its EXAMPLES are its tests, and its entry in the manual. docs/adapting.md shows how to write one.
"""

from collections.abc import Sequence

from torchgraft.adapt.sites.rule import (
    COLLECTIVE_BACKEND,
    DEVICE_MODULE,
    DEVICE_TYPE,
    ONLY_ACCELERATOR,
    REQUIRES_ACCELERATOR,
    TORCH,
    UNITTEST,
    Edit,
    Finding,
    Harmless,
    Keeps,
    Left,
    Needs,
    Rewrites,
    Role,
    Rule,
    Site,
    capability_flag,
    capability_gate,
    rule,
)
from torchgraft.backends.capabilities import Capability
from torchgraft.source.assertions import expects_error
from torchgraft.source.edits import (
    Splice,
    append_argument,
    arguments,
    delete_lines,
    insert,
    prepend_argument,
    remove_item,
    remove_statement,
    replace,
    replace_attribute,
    wrapped_call,
)
from torchgraft.source.guards import Guard, leaves, negated, required_condition, skip_condition
from torchgraft.source.syntax import Function, dotted, keyword, last_name, receiver, string

__all__ = [
    "COLLECTIVE_BACKEND",
    "DEVICE_MODULE",
    "DEVICE_TYPE",
    "ONLY_ACCELERATOR",
    "REQUIRES_ACCELERATOR",
    "TORCH",
    "UNITTEST",
    "Capability",
    "Edit",
    "Finding",
    "Function",
    "Guard",
    "Harmless",
    "Keeps",
    "Left",
    "Needs",
    "Rewrites",
    "Role",
    "Site",
    "Splice",
    "adapt_example",
    "append_argument",
    "arguments",
    "capability_flag",
    "capability_gate",
    "check_examples",
    "delete_lines",
    "dotted",
    "expects_error",
    "insert",
    "keyword",
    "last_name",
    "leaves",
    "negated",
    "prepend_argument",
    "receiver",
    "remove_item",
    "remove_statement",
    "replace",
    "replace_attribute",
    "required_condition",
    "rule",
    "skip_condition",
    "string",
    "wrapped_call",
]


def adapt_example(rule: Rule, code: str, release: str = "2.8") -> str:
    """What the rule, together with the built-in ones, makes of a test's body or of definitions."""
    from torchgraft.adapt.examples import try_rule  # it loads the whole engine

    return try_rule(rule, code, release)[1]


def check_examples(rule: Rule, examples: Sequence[Rewrites | Keeps]) -> None:
    """Raises AssertionError for the first example that does not come out as it says."""
    from torchgraft.adapt.examples import check_example

    if not examples:
        raise AssertionError(f"The rule {rule.name} has no examples.")
    for example in examples:
        check_example(rule, example)
