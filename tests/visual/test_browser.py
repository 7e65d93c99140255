"""The reports in a real browser."""

import os
import shutil

import pytest

from visual.cases import AWKWARD

webdriver = pytest.importorskip("selenium.webdriver")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SURVEY = """
const top = id => document.getElementById(id).getBoundingClientRect().top;
return {
  width: document.documentElement.scrollWidth,
  verdictEnds: document.querySelector("h1").getBoundingClientRect().bottom,
  tops: ["verdict", "findings", "plots", "reproduce"].map(top),
  images: [...document.images].map(each => [each.naturalWidth, each.width, each.alt]),
  fetched: performance.getEntriesByType("resource").map(each => each.name),
  scripts: document.scripts.length,
  text: document.body.textContent,
};
"""


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("no chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("kind", ["run", "compare", "sweep"])
def test_a_report_fits_and_needs_nothing_else(browser, reports, kind, width):
    screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((reports / kind / "report.html").as_uri())
    seen = browser.execute_script(SURVEY)
    assert seen["width"] <= width
    assert seen["verdictEnds"] < 700 and seen["tops"] == sorted(seen["tops"])
    assert seen["images"] and all(own > 0 and shown > 300 and alt for own, shown, alt in seen["images"])
    assert (seen["fetched"], seen["scripts"], browser.get_log("browser")) == ([], 0, [])
    if kind != "compare":
        assert all(name in seen["text"] for name in AWKWARD[:4])
