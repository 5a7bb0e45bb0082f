"""What the runs of one test show to be wrong with it."""

import re
from dataclasses import dataclass

from torchgraft.report.causes import first_line
from torchgraft.report.findings import Severity
from torchgraft.review.proof.outcomes import BeforeAndAfter
from torchgraft.review.touched_tests import TouchedTest

_LONGEST = 160
_FOR_OTHER_DEVICES = re.compile(r"(?i)\bonly")
# Each has its severity, and its text in English and in Chinese.
VERDICTS = {
    "test-vanishes": (
        Severity.HIGH,
        "The test is no longer collected {where}.",
        "该测试{where}不再被收集。",
    ),
    "test-fails": (
        Severity.HIGH,
        "The test now fails {where}: `{detail}`",
        "该测试现在{where}失败：`{detail}`",
    ),
    "breaks-other-test": (
        Severity.HIGH,
        "The test is not changed, but now fails {where} after those that are: `{detail}`",
        "该测试未被修改，但现在{where}于被修改的测试之后运行时失败：`{detail}`",
    ),
    "test-is-skipped": (
        Severity.MEDIUM,
        "The test is skipped {where}: `{detail}`",
        "该测试{where}被跳过：`{detail}`",
    ),
    "test-stays-on-cpu": (
        Severity.MEDIUM,
        "The test passes {where} without touching the device.",
        "该测试{where}通过，但没有使用设备。",
    ),
    "test-asserts-less": (
        Severity.MEDIUM,
        "The test executes fewer assertions {where}: {detail}.",
        "该测试{where}执行的断言变少了：{detail}。",
    ),
}
_WHERE = {
    "sim": ("on the simulator", "在模拟器上"),
    "copy": ("in its copy for the CPU", "在其 CPU 版本中"),
    "cpu": ("with no accelerator", "在没有加速器时"),
}


@dataclass(frozen=True)
class Verdict:
    check: str
    backend: str = "sim"
    detail: str = ""

    @property
    def severity(self) -> Severity:
        return VERDICTS[self.check][0]

    def text(self, lang: str) -> str:
        form = VERDICTS[self.check][2 if lang == "zh" else 1]
        return form.format(where=_WHERE[self.backend][lang == "zh"], detail=self.detail[:_LONGEST])


def _failure(backend: str, seen: BeforeAndAfter) -> Verdict | None:
    now, was = seen.after.failure, seen.before.failure
    if not now or (was and first_line(was.message) == first_line(now.message)):
        return None
    return Verdict("test-fails", backend, first_line(now.message) or now.outcome)


def _gains_a_device_copy(sim: BeforeAndAfter) -> bool:
    """Whether only the CPU had a copy before, which says nothing of what the device's should do."""
    return sim.before.has_only_cpu_copies and not sim.after.has_only_cpu_copies


def _fewer_assertions(backend: str, seen: BeforeAndAfter) -> Verdict | None:
    was, now = seen.before.assertions, seen.after.assertions
    if was is not None and now is not None and now < was:
        return Verdict("test-asserts-less", backend, f"{now} < {was}")
    return None


def _harm_to_cpu_copies(sim: BeforeAndAfter) -> Verdict | None:
    for copy in sim.cpu_copies_that_passed():
        reason = first_line(copy.after.results[0].message)
        # A gate such as `onlyOn` means to leave the CPU out.
        if copy.after.is_skipped and not _FOR_OTHER_DEVICES.search(reason):
            return Verdict("test-is-skipped", "copy", reason)
        if verdict := _failure("copy", copy) or _fewer_assertions("copy", copy):
            return verdict
    return None


def _absence(test: TouchedTest, sim: BeforeAndAfter, cpu: BeforeAndAfter | None) -> Verdict | None:
    was_collected = sim.before.results or (cpu and cpu.before.results)
    if not sim.after.results and (was_collected or test.is_adapted):
        return Verdict("test-vanishes")
    if test.is_skipped_on_purpose:
        return None
    ran_there = sim.before.passes and not _gains_a_device_copy(sim)
    was_meant_to_run = ran_there or (test.is_adapted and not test.may_need_triton)
    is_for_the_device = test.used_cuda or not sim.after.has_only_cpu_copies
    if sim.after.is_skipped and was_meant_to_run and is_for_the_device:
        return Verdict("test-is-skipped", "sim", first_line(sim.after.results[0].message))
    return None


def _weakness(test: TouchedTest, sim: BeforeAndAfter) -> Verdict | None:
    used_device = sim.before.passes and not sim.before.stays_on_the_cpu
    is_opened = test.used_cuda and (test.is_adapted or not sim.before.passes)
    if sim.after.stays_on_the_cpu and (used_device or is_opened):
        return Verdict("test-stays-on-cpu")
    return None if _gains_a_device_copy(sim) else _fewer_assertions("sim", sim)


def verdict_on(
    test: TouchedTest, sim: BeforeAndAfter, cpu: BeforeAndAfter | None
) -> Verdict | None:
    """Returns the worst that is wrong. `cpu` is None for a change that needs a vendor's package."""
    if test.is_bystander:
        now = sim.after.failure if sim.before.passes else None
        return Verdict("breaks-other-test", "sim", first_line(now.message)) if now else None
    was_sound = cpu and not cpu.before.failure and (cpu.before.results or not sim.before.results)
    on_cpu = _failure("cpu", cpu) if cpu and was_sound else None
    worst = _failure("sim", sim) or _absence(test, sim, cpu) or on_cpu
    return worst or _harm_to_cpu_copies(sim) or _weakness(test, sim)
