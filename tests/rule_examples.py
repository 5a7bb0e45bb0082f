"""Gathers the built-in rules' examples, and writes the manual's page from them."""

import sys

from torchgraft.adapt.catalogue import all_rules, rule_modules
from torchgraft.adapt.examples import adapt_definitions
from torchgraft.adapt.sites.rule import Rewrites, Rule

OPENING = """\
# Rules

This page shows each rewrite that `torchgraft adapt` makes. A line with `-` is upstream's, and the
line with `+` replaces it. An example marked `# stays` is not changed. The rules whose names start
with `move-` apply only with `--move`.

[Adapting](adapting.md) explains which tests are changed, and how to write a rule of your own.
Every example here is also a test. `python tests/rule_examples.py > docs/rules.md` makes this page."""


def adapted(code, **settings):
    """The result, and the code below the imports and definitions that adapt sees to."""
    return adapt_definitions(code, all_rules(), **{"version": (2, 8), **settings})


def examples():
    for module in rule_modules():
        rules = [each for each in vars(module).values() if isinstance(each, Rule)]
        yield (
            next(each for each in rules if each.look.__module__ == module.__name__),
            module.EXAMPLES,
        )


def _changes(before, after):
    """Lines that a rewrite adds come first."""
    added = len(after) - len(before)
    lines = [f"+{line}" for line in after[:added]]
    for old, new in zip(before, after[added:], strict=True):
        lines += [f" {old}"] if old == new else [f"-{old}", f"+{new}"]
    return lines


def manual():
    lines = [OPENING]
    for rule, cases in sorted(examples(), key=lambda pair: (pair[0].moves, pair[0].name)):
        lines += ["", f"## {rule.name}", "", rule.explanation, "", "```diff"]
        for case in cases:
            if isinstance(case, Rewrites):
                before, after = case.before.splitlines(), case.after.splitlines()
                lines += [f" # with the backend {case.backend}"] if case.backend else []
                lines += _changes(before, after)
            else:
                lines += [" # stays", *(f" {line}" for line in case.code.splitlines())]
            lines.append("")
        lines[-1] = "```"
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write(manual())
