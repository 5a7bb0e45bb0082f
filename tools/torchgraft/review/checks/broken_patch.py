import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.reading import ReadErrorKind
from torchgraft.review.subject import Subject

_ALWAYS = ("Whenever the patch is applied.", "每次应用该补丁时。")
_IN_CI = ("When a script applies the patch with that tool.", "脚本用该工具应用此补丁时。")
_MEND = ("`review --fix` rewrites it as git would.", "`review --fix` 会将其改写为 git 的格式。")
_REFUSED = (
    "Other tools refuse the patch. {cause}. " + _MEND[0],
    "其他工具会拒绝该补丁。{cause}。" + _MEND[1],
)
PROBLEMS = {
    ReadErrorKind.MALFORMED: Message(
        Severity.CRITICAL, ("The patch is malformed: {cause}.", "补丁格式错误：{cause}。"), _ALWAYS
    ),
    ReadErrorKind.DOES_NOT_APPLY: Message(
        Severity.CRITICAL,
        ("The patch does not apply: {cause}.", "补丁无法应用：{cause}。"),
        _ALWAYS,
    ),
    ReadErrorKind.DOES_NOT_COMPILE: Message(
        Severity.CRITICAL,
        ("The result does not compile: {cause}.", "修改后的文件无法编译：{cause}。"),
        (
            "When the file is imported: none of its tests runs.",
            "导入该文件时：其中的测试都不会运行。",
        ),
    ),
    ReadErrorKind.DECORATED_TWICE: Message(
        Severity.CRITICAL,
        (
            "`apply` refuses the patch: {cause}.",
            "修改后的文件有重复的装饰器，`apply` 会拒绝该补丁：{cause}。",
        ),
        _ALWAYS,
    ),
    ReadErrorKind.APPLIED_OTHERWISE: Message(
        Severity.HIGH,
        (
            "Another file comes out with {cause} than with torchgraft, and with no error. "
            + _MEND[0],
            "{cause} 不会报错，但得到的文件与 torchgraft 的不同。" + _MEND[1],
        ),
        _IN_CI,
    ),
    ReadErrorKind.REFUSED: Message(Severity.HIGH, _REFUSED, _IN_CI),
    ReadErrorKind.REFUSED_BY_GIT: Message(Severity.MEDIUM, _REFUSED, _IN_CI),
    ReadErrorKind.NESTED_TOO_DEEPLY: Message(
        Severity.MEDIUM,
        (
            "The file is not reviewed in full: {cause}.",
            "该文件的代码嵌套过深（如很长的调用链、运算链或 elif 链），未能完整检视。",
        ),
        ("Whenever it is reviewed. Split the chain.", "每次检视时。请拆分该代码链。"),
    ),
    ReadErrorKind.UNREADABLE: Message(
        Severity.MEDIUM,
        (
            "This Python cannot parse the file, so it is not reviewed: {cause}.",
            "当前 Python 无法解析该文件，未做检视：{cause}。",
        ),
        (
            "Unless the file is written for a newer Python, it is broken.",
            "除非该文件面向更新的 Python，否则它已损坏。",
        ),
    ),
}


@check("broken-patch", for_any_code=True)
def broken_patch(subject: Subject) -> Iterator[Remark]:
    """The patch is malformed, does not apply, or gives a file that does not compile.

    It is also reported if a decorator is now there twice, and if `patch -p1` or `git apply` would
    refuse the patch, or make another file of it than torchgraft does.
    """
    # A whole file was compiled when it was read. Hunks cannot be, so this one error is looked for.
    if subject.whole:
        return
    body = subject.file.tree.body
    for number, node in enumerate(body):
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        if is_future and any(isinstance(each, ast.Import | ast.Assign) for each in body[:number]):
            message = PROBLEMS[ReadErrorKind.DOES_NOT_COMPILE]
            yield message.at(body[0], cause="from __future__ imports must come first")


EXAMPLES = [Flags("+x = (", Severity.CRITICAL)]
