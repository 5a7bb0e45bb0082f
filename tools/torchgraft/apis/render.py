"""Writes a suite's source from its spec and its family's template."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import FileSystemLoader, StrictUndefined, TemplateError, TemplateNotFound
from jinja2.sandbox import SandboxedEnvironment

from torchgraft.apis.specs import Spec
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.where import Where

TEMPLATES = Path(__file__).parent / "templates"
_SUFFIX = ".py.j2"


def literal(value: object) -> str:
    """Writes a spec's value as a Python literal, so that text stays text."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, float) and not repr(value)[-1].isdigit():
        return f'float("{value}")'
    return repr(value) if isinstance(value, int | float) else literal(str(value))


def _imported(name: str) -> str:
    module, _, last = name.rpartition(".")
    return f"from {module} import {last}"


def render(spec: Spec, context: Mapping[str, Any] | None = None) -> str:
    """Renders a spec's template. One in `templates/` beside the spec comes before a built-in one."""
    loader = FileSystemLoader([spec.file.parent / "templates", TEMPLATES], encoding="utf-8-sig")
    environment = SandboxedEnvironment(
        loader=loader,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "imported": _imported}
    try:
        source = environment.get_template(spec.family + _SUFFIX).render(
            context or {},
            api=spec.api,
            companions=spec.companions,
            values={name: literal(value) for name, value in spec.values.items()},
            class_name=spec.class_name,
        )
        ast.parse(source)
    except TemplateNotFound as error:
        files = (name for name in loader.list_templates() if name.endswith(_SUFFIX))
        known = [name.removesuffix(_SUFFIX) for name in files if name[0] != "_"]
        hint = did_you_mean(spec.family, known) or f" Known: {', '.join(known)}."
        cause = f"there is no family {spec.family!r}.{hint}"
        raise Where.file(spec.file).error(cause, "family") from error
    except (TemplateError, SyntaxError, ValueError, RecursionError) as error:
        raise TorchgraftError(
            f"{spec.file}: the template of {spec.family} fails with its [values]: {error}."
        ) from error
    return source
