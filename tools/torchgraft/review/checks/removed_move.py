import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import device_argument, puts_on_cuda
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import dotted, receiver

STAYS = Message(
    Severity.MEDIUM,
    (
        "`{name}` is no longer moved to the device, but `{other}` still is there.",
        "`{name}` 不再被搬移到设备上，而 `{other}` 仍在设备上。",
    ),
    ("On an accelerator, it stays on the CPU beside them.", "在加速器上，它会留在 CPU 上。"),
)


def _on_a_device(subject: Subject, node: ast.AST) -> bool:
    device = device_argument(node) if isinstance(node, ast.Call) else None
    is_named = device and (subject.names_accelerator(device) or dotted(device) == "device")
    return bool(is_named) or subject.is_move(node)


@check(
    "removed-move",
    needs_whole_file=True,
    fails_when_run=True,
    yields_to=("mixed-devices", "fails-on-device", "half-moved"),
)
def removed_move(subject: Subject) -> Iterator[Remark]:
    """A move to the device is deleted, and the other values of its function stay there."""
    for _, old, before, after in subject.both():
        moved = {
            (dotted(node.targets[0]), ast.dump(inner))
            for node in old.find_changed(ast.Assign, before)
            if (subject.is_move(node.value) or puts_on_cuda(node.value))
            and isinstance(inner := receiver(node.value), ast.Call)
            and not device_argument(inner)
        }
        for node in subject.new.find_changed(ast.Assign, after) if moved else ():
            name = dotted(node.targets[0])
            others = [each for each in subject.new.nodes(after) if _on_a_device(subject, each)]
            is_moved_later = any(dotted(receiver(each)) == name for each in others)
            is_by_default = b"set_default_device" in subject.file.data
            is_removed = (name, ast.dump(node.value)) in moved
            if is_removed and others and not (is_moved_later or is_by_default):
                yield STAYS.at(node, name=name, other=others[0])


EXAMPLES = [
    Flags(
        "-model = Model().to(device)\n+model = Model()\n run(model, torch.ones(2, device=device))",
        Severity.MEDIUM,
    ),
    Allows(
        "-model = Model().to(device)\n+model = Model()\n+model.to(device)\n run(model, torch.ones(2, device=device))"
    ),
]
