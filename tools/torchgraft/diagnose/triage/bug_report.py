"""The text of a bug report for one cause, for the author of the kernel."""

from collections.abc import Iterator

from torchgraft import flags
from torchgraft.report.markdown import bullets, code, fenced, plain
from torchgraft.report.results import Setting
from torchgraft.report.triage import CauseKind, RootCause

_TESTS_SHOWN = 50
# English, then Chinese.
_TITLES = {
    CauseKind.VALUES: ("{op} gives wrong values on {device}", "{op} 在 {device} 上的计算结果错误"),
    CauseKind.GRADIENT: (
        "{op} gives a wrong gradient on {device}",
        "{op} 在 {device} 上的梯度错误",
    ),
    CauseKind.DTYPE: (
        "{op} gives a result of the wrong dtype on {device}",
        "{op} 在 {device} 上返回的数据类型错误",
    ),
    CauseKind.DEVICE: (
        "{op} on {device} leaves its result on the CPU",
        "{op} 在 {device} 上返回的结果位于 CPU",
    ),
    CauseKind.UNSUPPORTED: (
        "{op} raises an error on {device}, but not on the CPU",
        "{op} 在 {device} 上报错，在 CPU 上正常",
    ),
    CauseKind.CRASH: ("{op} crashes or hangs on {device}", "{op} 在 {device} 上崩溃或卡死"),
}
_WORDS = {
    "no dtype": ("{device} has no {dtypes}", "{device} 不支持 {dtypes}"),
    "simulated": (
        "The device is simulated. This is no finding about hardware.",
        "设备为模拟设备，此问题不代表真实硬件存在问题。",
    ),
    "torch": ("torch: {}", "torch 版本：{}"),
    "vendor": ("Vendor package: {}", "厂商软件包：{}"),
    "release": ("Tests: PyTorch {}", "用例版本：PyTorch {}"),
    "backend": ("Backend: {}", "后端：{}"),
    "chip": ("Chip: {}", "芯片：{}"),
    "dtypes": ("Seen in: {}", "出现问题的数据类型：{}"),
    "call": ("Call: {}", "调用：{}"),
    "strides": (
        "The same call is right if its inputs are contiguous.",
        "输入连续时，同一调用的结果正确。",
    ),
    "reproduce": ("To reproduce", "复现步骤"),
    "script": (
        "This script fails while the fault is there, and exits with 0 once it is fixed.",
        "问题存在时此脚本失败；修复后其退出码为 0。",
    ),
    "expected": ("Expected, as on the CPU", "预期结果（CPU）"),
    "got": ("Got", "实际结果"),
    "blocks": ("Tests that it blocks: {:,}", "受阻用例：{:,} 个"),
    "examined": (
        "Compared with the CPU op by op: {:,}. "
        "Any others pass with this op on the CPU, or it stops them with the same error.",
        "其中 {:,} 个已与 CPU 逐算子比对；其余用例（如有）在该算子改用 CPU 后通过，或因该算子的同一错误而中止。",
    ),
}


def bug_report(cause: RootCause, setting: Setting, language: str = "en") -> Iterator[str]:
    """Yields lines of Markdown, for a cause that blames the device."""
    column = flags.LANGUAGES.index(language)
    words = {key: texts[column] for key, texts in _WORDS.items()}
    dtypes, shown = ", ".join(cause.dtypes), cause.reproduction
    title = _TITLES[cause.kind][column] if cause.op else words["no dtype"]
    device = plain(setting.device_type or setting.backend)
    yield from (
        "# " + title.format(op=code(cause.op or ""), device=device, dtypes=plain(dtypes)),
        "",
    )
    if setting.simulated:
        yield from (f"**{words['simulated']}**", "")
    facts = {
        "torch": setting.torch,
        "vendor": setting.vendor,
        "release": setting.release,
        "backend": setting.backend,
        "chip": setting.device,
        "dtypes": dtypes,
        "call": shown.call if shown else "",
    }
    yield from bullets([words[key].format(code(value)) for key, value in facts.items() if value])
    if shown:
        if shown.needs_strides:
            yield from (words["strides"], "")
        yield from (f"## {words['reproduce']}", "", words["script"], "")
        yield from fenced(shown.script, "python")
        yield from (f"## {words['expected']}", "", *fenced(shown.expected))
        yield from (f"## {words['got']}", "", *fenced(shown.got))
    yield from (f"## {words['blocks'].format(len(cause.tests))}", "")
    yield from (words["examined"].format(cause.examined), "")
    yield from bullets([code(test) for test in cause.tests], _TESTS_SHOWN)
