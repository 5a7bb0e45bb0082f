import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites.provided_names import IN_HELPERS
from torchgraft.rules import (
    COLLECTIVE_BACKEND,
    DEVICE_TYPE,
    TORCH,
    Edit,
    Finding,
    Harmless,
    Keeps,
    Rewrites,
    Role,
    Site,
    last_name,
    replace,
    rule,
    string,
)

_TAKERS = ("init_process_group", "new_group", "_init_process_group", "init_pg", "init_comms")
_BACKEND = re.compile(r"(?i)backend")


def _chooses_backend(node: ast.AST, site: Site) -> bool:
    parent = next(p for p in site.file.ancestors(node) if not isinstance(p, ast.IfExp))
    if isinstance(parent, ast.Assign):
        return "backend" in last_name(parent.targets[0]).lower()
    if isinstance(parent, ast.Return):
        return "backend" in site.unit.name.lower()
    if isinstance(parent, ast.keyword):
        return parent.arg == "backend"
    return isinstance(parent, ast.Call) and last_name(parent) in _TAKERS


def _compared_with(node: ast.AST, site: Site) -> ast.Compare | None:
    """Returns the comparison that asks whether some backend is NCCL."""
    parent = site.file.parents[node]
    if isinstance(parent, ast.List | ast.Tuple | ast.Set):
        parent = site.file.parents[parent]
    is_about_backend = isinstance(parent, ast.Compare) and _BACKEND.search(site.file.text(parent))
    return parent if isinstance(parent, ast.Compare) and is_about_backend else None


def _comparison(node: ast.AST, site: Site) -> Finding:
    listed = getattr(site.file.parents[node], "elts", ())
    plugins = {each.collectives for each in site.vocabulary.targets if each.package}
    name = COLLECTIVE_BACKEND.strip("\0")
    is_done = {name, IN_HELPERS[name]} & set(map(last_name, listed))
    if is_done or plugins & set(map(string, listed)):
        return Harmless()
    text = f"{site.file.text(node)}, {COLLECTIVE_BACKEND}" if listed else COLLECTIVE_BACKEND
    return Edit(replace(site.file, node, text), Role.MENTION)


@rule("collectives", ast.Constant, ast.Attribute, words="nccl")
def collectives(node: ast.Constant | ast.Attribute, site: Site) -> Iterator[Finding]:
    """NCCL is CUDA's collective library. torch knows each device's own."""
    library = site.vocabulary.cuda.collectives or ""
    constant = f".Backend.{library.upper()}"
    is_nccl = string(node) == library or site.file.qualified(node).endswith(constant)
    if not (is_nccl and node in site.file.parents):
        return
    is_default = isinstance(site.file.parents[node], ast.arguments)
    if _compared_with(node, site):
        yield _comparison(node, site)
    elif is_default or (site.in_helper and _chooses_backend(node, site)):
        yield Edit(replace(site.file, node, COLLECTIVE_BACKEND))
    elif _chooses_backend(node, site):
        imported = (name for name, full in site.file.imports.items() if full == "torch.distributed")
        module = next(imported, f"{TORCH}.distributed")
        yield Edit(
            replace(site.file, node, f"{module}.get_default_backend_for_device({DEVICE_TYPE})")
        )


EXAMPLES = [
    Rewrites(
        'dist.init_process_group("nccl", rank=rank)',
        "dist.init_process_group(dist.get_default_backend_for_device(device_type), rank=rank)",
    ),
    Rewrites(
        'x.cuda()\nif self.backend == "nccl":\n    wait()',
        "x.to(device_type)\nif self.backend == collective_backend:\n    wait()",
    ),
    Keeps('dist.init_process_group("nccl")\ngroup = dist.ProcessGroupNCCL(store, 0, 1)'),
]
