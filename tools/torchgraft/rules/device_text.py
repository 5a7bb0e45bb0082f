import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.rules import (
    COLLECTIVE_BACKEND,
    DEVICE_TYPE,
    Edit,
    Finding,
    Keeps,
    Rewrites,
    Role,
    Site,
    last_name,
    replace,
    rule,
    string,
)

# A node may be several literals in a row, with comments between them.
_LITERAL = re.compile(r"""#.*|([rRfF]{0,2})(["'])((?:\\.|(?!\2)[^\\\n])*)\2""")
_PLACEMENT = re.compile(r"(?<=/)cuda(?=:|$)")
_BACKENDS = re.compile(r"\bcuda:nccl\b")
_IN_A_MESSAGE = re.compile(r"""\bcuda(?=:[\d{]|\\?['"])""")
_READS_A_MESSAGE = re.compile(r"assert(RaisesRegex|WarnsRegex|Regex|In|Equal)")


def _respelt(literal: re.Match[str], pattern: re.Pattern[str], new: str) -> str:
    prefix, quote, body = literal.groups()
    if body is None or not pattern.search(body):
        return literal[0]
    if "f" not in prefix.lower():
        prefix, body = f"{prefix}f", body.replace("{", "{{").replace("}", "}}")
    return f"{prefix}{quote}{pattern.sub(lambda _: new, body)}{quote}"


def _kind(node: ast.AST, text: str, site: Site) -> tuple[re.Pattern[str], str, Role] | None:
    device = f"{{{DEVICE_TYPE}}}"
    if re.search(r"""(rank:|["'])[^/"']*/cuda[:"']""", text):
        return _PLACEMENT, device, Role.USE
    if not (site.needs_device or site.on_accelerator(node)):
        return None
    if _BACKENDS.search(text):
        return _BACKENDS, f"{device}:{{{COLLECTIVE_BACKEND}}}", Role.USE
    is_message = _READS_A_MESSAGE.fullmatch(last_name(site.file.parents.get(node)))
    return (_IN_A_MESSAGE, device, Role.MENTION) if is_message else None


@rule("device-text", ast.Constant, ast.JoinedStr, words="cuda")
def device_text(node: ast.Constant | ast.JoinedStr, site: Site) -> Iterator[Finding]:
    """A placement, a list of backends or an expected message spells the device inside a text."""
    text = site.file.text(node)
    if isinstance(node, ast.Constant) and not string(node):
        return
    if '"""' in text or "'''" in text or "\\N" in text or not (kind := _kind(node, text, site)):
        return
    pattern, new, role = kind
    respelt = _LITERAL.sub(lambda literal: _respelt(literal, pattern, new), text)
    if respelt != text and not cuda_names.IN_A_STRING.search(respelt):
        yield Edit(replace(site.file, node, respelt), role)


EXAMPLES = [
    Rewrites(
        'x.cuda()\nplacements = ["rank:0/cuda:0", f"rank:{r}/cuda:{r}"]',
        "x.to(device_type)\n"
        'placements = [f"rank:0/{device_type}:0", f"rank:{r}/{device_type}:{r}"]',
    ),
    Rewrites(
        '@requires_cuda\ndef test_a():\n    dist.init_process_group("cpu:gloo,cuda:nccl")',
        "@requires_accelerator\ndef test_a():\n"
        '    dist.init_process_group(f"cpu:gloo,{device_type}:{collective_backend}")',
    ),
    Rewrites(
        'x = x.cuda()\nself.assertRaisesRegex(RuntimeError, r"cuda:0 and \\w{3}", add, x, y)',
        "x = x.to(device_type)\n"
        'self.assertRaisesRegex(RuntimeError, rf"{device_type}:0 and \\w{{3}}", add, x, y)',
    ),
    Keeps('x = x.cuda()\nself.assertRaisesRegex(RuntimeError, "cuda:0 has no cuDNN", f, x)'),
]
