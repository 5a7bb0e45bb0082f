"""The HTML report, in a browser."""

import re
import shlex

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from torchgraft.report.render import render_run, write_pieces
from torchgraft.report.results import Result, Run, Setting, Uncollected

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"> `` @all \x1b\x00"
LONG = "test/test_b.py::B::test_" + "long" * 60
TESTS = [
    Result("test/nn/test_a.py::ANPU::test_on_npu", "passed", 0.5, True, on_cuda=True),
    Result("test/nn/test_a.py::ACUDA::test_on_cuda", "passed", 0.5, True, on_cuda=True),
    Result("test/nn/test_a.py::ACPU::test_on_cpu", "passed", 0.5, True, on_cuda=False),
    Result("test/nn/test_a.py::A::test_off", "passed", 0.5, False, on_cuda=False),
    Result("test/nn/test_a.py::A::test_unseen", "passed", on_cuda=True),
    Result("test/test_b.py::B::test_1", "xpassed", 1, True, on_cuda=True),
    Result(LONG, "failed", 1, True, "off by 0.25", "trace", "VALUE", on_cuda=True),
    Result("test/test_b.py::B::test_2[a 'b']", "failed", 1, True, "off by 17", "trace", "VALUE"),
    Result("test/test_b.py::B::test_text", "skipped", message=HOSTILE, on_cuda=False),
    Result("test/test_c.py", "error", message="No module named 'x'", details="its trace"),
    *(
        Result(f"test/fx/test_d.py::D::test_{n}", "passed", 0, True, on_cuda=False)
        for n in range(250)
    ),
]
UNCOLLECTED = [Uncollected(f"test/test_c.py::test_{n}", "No module named 'x'", True) for n in "abc"]


@pytest.fixture
def find(tmp_path, browser):
    setting = Setting("sim", True, device_type="npu", command=("torchgraft", "run"))
    run = Run(setting, TESTS, uncollected=UNCOLLECTED, warnings=[LONG])
    write_pieces(tmp_path / "report.html", render_run(run, "html"))
    browser.get((tmp_path / "report.html").as_uri())
    return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)


def shown(find):
    return int(find("#status")[0].text.split()[0])


def test_cards_charts_and_filters_agree(find, browser):
    assert find("#share")[0].text.startswith("Of 8 tests that upstream runs on CUDA, 2 pass")
    assert (shown(find), len(find("#tests details"))) == (261, 100)
    assert not find("img")
    for card, box in zip(find("#counts b"), find("#filters input"), strict=True):
        box.click()
        assert shown(find) == 261 - int(card.text)
        box.click()
    for button in find("#causes button, #skips button"):
        button.click()
        assert shown(find) == int(button.text.split()[0])
    find("#clear")[0].click()
    find("#only-cuda")[0].click()
    assert shown(find) == 8
    assert [row.text.split("\n")[:2] for row in find("#chart button")] == [
        ["test", "1 of 6 CUDA tests pass (16%)"],
        ["test/fx", "no CUDA test"],
        ["test/nn", "1 of 2 CUDA tests pass (50%)"],
    ]
    find("#chart button")[2].click()
    assert shown(find) == 2

    def is_green(piece):
        colour = piece.value_of_css_property("background-color")
        red, green, blue = map(int, re.findall(r"\d+", colour)[:3])
        return green > max(red, blue)

    pieces = find("#chart .bar span")
    assert {each.get_attribute("data-kind") for each in pieces if is_green(each)} == {"on_device"}


def test_the_keyboard_is_enough_in_a_narrow_window(find, browser):
    size = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    press(Keys.TAB, Keys.TAB, Keys.ARROW_DOWN, Keys.ENTER)
    assert find("#status")[0].text == "250 of 261 tests · test/fx"
    press(Keys.SPACE, Keys.TAB, Keys.ENTER)
    assert shown(find) == 2
    press(Keys.ENTER, Keys.TAB, Keys.TAB, Keys.TAB, "OFF 17")
    assert shown(find) == 1
    find("#tests summary")[0].send_keys(Keys.ENTER)
    assert shlex.split(find("#tests pre")[-1].text)[-1] == TESTS[7].id
    find("#clear")[0].send_keys(Keys.ENTER)
    find("#next")[0].send_keys(Keys.ENTER)
    assert find("#page")[0].text == "page 2 of 3"
    press(Keys.TAB)
    assert browser.switch_to.active_element == find("#tests summary")[0]
