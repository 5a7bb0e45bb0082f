import re
from collections.abc import Iterator

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import device_argument
from torchgraft.review.subject import Subject
from torchgraft.source.assertions import expects_error
from torchgraft.source.edits import replace
from torchgraft.source.syntax import string

UNKNOWN = Message(
    Severity.HIGH,
    ("torch knows no device `{text}`.", "torch 无法识别设备 `{text}`。"),
    ("Always: the call raises.", "总是发生：该调用会抛出异常。"),
)
_NEARLY_A_DEVICE = re.compile(r"\s*([a-z]+)[\s:：_-]*(\d*)\s*")


def _meant(text: str, vocabulary: Vocabulary) -> str | None:
    """Returns the right spelling of what is nearly a device. Any other word may be another backend's."""
    if not (parts := _NEARLY_A_DEVICE.fullmatch(text.lower())):
        return None
    word, index = parts.groups()
    known = ("cpu", *vocabulary.accelerators)
    if word not in known:
        word = next((each for each in known if sorted(each) == sorted(word)), None)
    return f"{word}:{int(index)}" if word and index else word


@check("misspelt-device")
def misspelt_device(subject: Subject) -> Iterator[Remark]:
    """A device string is nearly right, as `"npu0"`, `"NPU"` or `"nup"` is."""
    file = subject.file
    for call in subject.new.changed_calls:
        device = device_argument(call, "to", "device")
        text = string(device)
        if not (device and text and subject.new.touches(device)):
            continue
        meant = _meant(text, subject.vocabulary)
        if meant and meant != text and not expects_error(file, call):
            fix = replace(file, device, f"{file.quote}{meant}{file.quote}")
            yield UNKNOWN.at(device, fix, text=text)


EXAMPLES = [
    Flags('+x = torch.ones(2, device="npu0")', fixed='x = torch.ones(2, device="npu:0")'),
    Flags('+y = x.to("nup")'),
    Allows('+with self.assertRaises(RuntimeError):\n+    torch.device("cpu:")'),
    Allows('+y = x.to("xla:0")'),
]
