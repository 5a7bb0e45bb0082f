"""Chooses the facts that are worth asserting, and writes them as unittest's assertions."""

import re

from .describing import HAS, INSTANCE, IS, Facts

# True of nearly everything.
_DULL_VALUES = {"None", "False", "[]", "{}", "()", "''", "set()", "torch.float32"}
_DULL_TEXTS = re.compile(r"is_contiguous\(\)$|\.training$")
_INEXACT = re.compile(r"\d\.\d{3}|\d{3}\.\d\d|\de-\d")


def expression_of(key: str) -> str:
    return re.sub(rf"^({IS}|{INSTANCE}|{HAS})|  # \d+$", "", key)


def _is_said_already(key: str, facts: Facts) -> bool:
    text = expression_of(key)
    same = [expression_of(other) for other in facts if other.startswith(IS) and other != key]
    if any(re.search(rf"(?<![\w.]){re.escape(each)}(?!\w)", text) for each in same):
        return True
    if key.startswith(INSTANCE) and facts[key] == "torch.Tensor":
        return f"{text}.tolist()" in facts
    if key == "len(result)" and "result[1].tolist()" in facts:
        return True
    better = (re.sub(r"\.shape$|\.nbytes\(\)$", ".tolist()", key), re.sub(r"^len\(", "list(", key))
    return any(each != key and each in facts and facts[each] != "[]" for each in better)


def facts_to_assert(facts: Facts, usual: Facts, most: int, changed: bool = False) -> Facts:
    """Picks the facts to assert. What differs from `usual`, which an earlier test saw, comes first."""

    def rank(key: str) -> tuple[bool, bool, bool, int]:
        text = expression_of(key)
        is_new = bool(usual) and usual.get(key) != facts[key]
        depth = len(re.findall(r"[.\[]", text.replace(".tolist", "")))
        return "._" in text, not (is_new or text.endswith("tolist()")), is_dull(key), depth

    def is_dull(key: str) -> bool:
        is_common = facts[key] in _DULL_VALUES or _DULL_TEXTS.search(key)
        is_as_usual = not changed and usual.get(key, facts[key]) == facts[key]
        return bool(is_common) and is_as_usual and key != "result"

    keys = sorted((key for key in facts if not _is_said_already(key, facts)), key=rank)
    # Two variables may lead to one object.
    longer = {facts[key]: key for key in reversed(keys) if len(facts[key]) > 24}
    keys = [key for key in keys if longer.get(facts[key], key) == key or "tolist" in key]
    public = [key for key in keys if "._" not in key] or keys[:2]
    chosen = [key for key in public if not is_dull(key)][:most] or public[:2]
    # That is what the test is for.
    on_device = [key for key in public if facts[key] == "device_type"][:1]
    return {key: facts[key] for key in facts if key in (*chosen, *on_device)}


def assertion(key: str, value: str) -> str:
    text = expression_of(key)
    if key.startswith(HAS):
        return f"self.assertIn({value}, {text})"
    if key.startswith(INSTANCE):
        return f"self.assertIsInstance({text}, {value})"
    if value == "None":
        return f"self.assertIsNone({text})"
    if key.startswith(IS) or (value in ("True", "False") and text == "result"):
        return f"self.assertIs({text}, {value})"
    if value in ("True", "False"):
        return f"self.assert{value}({text})"
    is_rounded = "'" not in value and _INEXACT.search(value)
    return f"self.assertEqual({text}, {value}{', atol=1e-3, rtol=1e-3' if is_rounded else ''})"


def assertions(facts: Facts) -> list[str]:
    return [assertion(key, value) for key, value in facts.items()]
