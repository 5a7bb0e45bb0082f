import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import replace
from torchgraft.source.file import keyword, last_name, string

UNKNOWN = Message(
    "high",
    ("torch knows no device `{text}`.", "torch 无法识别设备 `{text}`。"),
    ("Always: the call raises.", "总是发生：该调用会抛出异常。"),
)
_TYPES = ("npu", "cpu", "cuda", "xpu")


def _meant(text: str) -> str | None:
    """The right spelling of what is nearly a device. Any other word may be another backend's."""
    if parts := re.fullmatch(r"\s*([a-z]+)[\s:：_-]*(\d*)\s*", text.lower()):
        for name in (each for each in _TYPES if sorted(each) == sorted(parts[1])):
            return f"{name}:{int(parts[2])}" if parts[2] else name
    return None


@check("misspelt-device")
def misspelt_device(subject: Subject) -> Iterator[Remark]:
    """A device string is nearly right, as `"npu0"`, `"NPU"` or `"nup"` is."""
    for call in (node for node in subject.new.changed_nodes if isinstance(node, ast.Call)):
        named = keyword(call, "device")
        given = [named.value] if named else call.args[:1] * (last_name(call) in ("to", "device"))
        for node in filter(subject.new.touches, given):
            text = string(node) or ""
            if (meant := _meant(text)) and meant != text and not subject.expects_error(call):
                quote = subject.file.quote
                yield UNKNOWN.at(
                    node, replace(subject.file, node, f"{quote}{meant}{quote}"), text=text
                )


EXAMPLES = [
    Flags('+x = torch.ones(2, device="npu0")', fixed='x = torch.ones(2, device="npu:0")'),
    Flags('+y = x.to("nup")'),
    Allows('+with self.assertRaises(RuntimeError):\n+    torch.device("cpu:")'),
    Allows('+y = x.to("mlu:0")'),
]
