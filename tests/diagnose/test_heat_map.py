from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from torchgraft.backends.dtypes import COMMON_DTYPES
from torchgraft.diagnose.matrix.model import Cell, CellStatus, Matrix
from torchgraft.diagnose.matrix.output import write_matrix
from torchgraft.report.results import Setting
from torchgraft.report.triage import BlamedOp, CauseKind, Reproduction

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\">"
CAUSE = BlamedOp("gelu", CauseKind.VALUES, ("float16",), Reproduction(f"import torch  # {HOSTILE}"))


def test_700_ops_by_13_dtypes_in_a_browser(tmp_path, browser):
    cells = {
        (f"op{number}", dtype): Cell(f"op{number}", dtype, CellStatus.OK)
        for number in range(700)
        for dtype in COMMON_DTYPES
    }
    for bad in (
        Cell("op699", "float16", CellStatus.WRONG, message=HOSTILE, blames=(CAUSE,)),
        Cell("op5", "bool", CellStatus.CRASH, message="killed by SIGSEGV"),
    ):
        cells[bad.op, bad.dtype] = bad
    write_matrix(Matrix(Setting("sim", True), list(cells.values()), [CAUSE]), tmp_path)
    browser.get((tmp_path / "matrix.html").as_uri())

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def count(selector):
        return browser.execute_script(
            "return document.querySelectorAll(arguments[0]).length", selector
        )

    assert (count("td"), count("td button")) == (9100, 2)
    colours = {
        find(f"td[data-status={s}]").value_of_css_property("background-color")
        for s in ("ok", "wrong", "crash")
    }
    assert len(colours) == 3
    find("input[value=crash]").click()
    assert find("#rows th").text == "op5"
    find("input[value=crash]").click()
    for words, rows in (("sigsegv", 1), ("OP69", 11)):
        find("#search").clear()
        find("#search").send_keys(words)
        assert find("#status").text == f"{rows} of 700 ops"
    find("td button").send_keys(Keys.ENTER)
    assert find("#cell-title").text == "op699 in float16: wrong"
    assert find("#cell-error").text == f"gelu gives wrong values, in float16\n{HOSTILE}"
    assert find("#cell-script").text == (tmp_path / find("#cell-path").text).read_text()
    assert not count("img")
    find("#close").click()
    assert not find("#cell").is_displayed()
