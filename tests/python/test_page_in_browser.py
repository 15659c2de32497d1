"""The page of `inspect --html`, used with a mouse and a keyboard in Chromium."""

import json
import struct
import zlib

import pytest

import pages
from browser import Browser
from onnx_models import build

pytestmark = pytest.mark.slow

QUICK = ["--runs", "3", "--threads", "1"]
BEFORE, AFTER = ".pane:first-child", ".pane:last-child"
VIEWS = ["Summary", "Graph", "Kernels", "Memory"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def browser(running):
    yield running
    assert running.complaints() == []


@pytest.fixture
def show(cli, browser, tmp_path):
    """Opens the model's page, with a profile if there are flags for one, and gives that."""

    def run(model, *flags):
        library, page = pages.compile_to(cli, model, tmp_path / "model.so"), tmp_path / "page.html"
        command = ["profile", "--json", *QUICK, *flags] if flags else ["inspect"]
        printed = cli(*command, library, "--html", page).stdout
        browser.open(page)
        return json.loads(printed) if flags else None

    return run


def open_graphs(browser):
    browser.click("#tabs button", "Graph")
    browser.wait_for(".pane[data-complete]", 2)


def figure(browser, label):
    (text,) = (text for text in browser.texts("#memory .figures .card") if text.startswith(label))
    return text.removeprefix(label)


def test_from_the_roofline_to_the_code_and_the_graphs(browser, show):
    profile = show(pages.layers(), "--dim", "batch=4")
    names = [kernel["name"] for kernel in profile["kernels"]]
    assert [text.split("\n")[0] for text in browser.texts(".roofline .point")] == names
    assert names[0] in browser.texts(".findings")[0]
    (shared,) = (kernel["name"] for kernel in profile["kernels"] if kernel["launches"] == 2)
    browser.click("#summary tr.selectable", shared)
    browser.wait_for("#details pre")
    assert "product" in browser.texts("#details pre")[0]
    browser.click("#details nav button", "Machine code")
    browser.wait_for("#details pre mark")
    assert any("fm" in loop or "mulps" in loop for loop in browser.texts("#details pre mark"))

    browser.click("#details button", "In the graph")
    browser.wait_for(".pane[data-complete]", 2)
    assert browser.texts(f"{BEFORE} .linked .first") == ["MatMul", "Relu"] * 2
    browser.click(f"{BEFORE} .vertex", "again")
    (launch,) = browser.texts(f"{AFTER} .linked")
    assert "second +1" in launch and "s" in browser.texts(f"{AFTER} .linked .badge")[0]
    browser.click(f"{AFTER} .vertex", "first +1")
    assert [text.split("\n")[1] for text in browser.texts(f"{BEFORE} .linked title")] == [
        "first",
        "bend",
    ]


def test_panning_and_zooming(browser, show):
    show(pages.deep(10))
    open_graphs(browser)
    box = f"document.querySelector('{BEFORE} .vertex .box').getBoundingClientRect().toJSON()"
    first, middle = browser.run(box), browser.middle_of(f"{BEFORE} .vertex", "product0")
    browser.mouse("mousePressed", **middle, button="left", clickCount=1)
    moved = {"x": middle["x"] + 50, "y": middle["y"] - 40}
    browser.mouse("mouseMoved", **moved, button="left", buttons=1)
    browser.mouse("mouseReleased", **moved, button="left", clickCount=1)
    second = browser.run(box)
    assert (second["x"] - first["x"], second["y"] - first["y"]) == pytest.approx((50, -40), abs=1)
    assert browser.texts(".vertex.chosen") == []
    browser.click(f"{BEFORE} button", "+")
    assert browser.run(box)["width"] > 1.2 * first["width"]


def test_the_memory_plan_follows_the_sizes(browser, show):
    show(pages.layers(), "--dim", "batch=4")
    browser.click("#tabs button", "Memory")
    # Two results of 64 floats a row are live at once.
    assert figure(browser, "Live at the peak") == "2 KiBstep 1"
    browser.enter("#memory input", "4096")
    assert figure(browser, "Live at the peak") == "2 MiBstep 1"
    browser.click("#memory .block")
    assert "[4096, 64], 1 MiB" in browser.texts("#details")[0]


def test_control_flow(browser, show):
    show(pages.control_flow(), "--dim", "n=6")
    open_graphs(browser)
    browser.enter("#search", "other")
    browser.click("#details tr.selectable", "step")
    assert "not launched in the profiled call" in browser.texts("#details")[0]
    browser.click("#tabs button", "Memory")
    assert "depend on data" in figure(browser, "Arena")


def test_a_model_that_launches_nothing(browser, show):
    show(build("float[n] x", "y = Identity(x)"), "--dim", "n=0")
    assert "launched no kernel" in browser.texts(".findings")[0]
    open_graphs(browser)
    assert browser.texts(f"{BEFORE} .first") == ["input", "output"]
    for view in VIEWS:
        browser.click("#tabs button", view)


def test_entry_points(cli, browser, tmp_path):
    second, page = tmp_path / "second.onnx", tmp_path / "page.html"
    second.write_bytes(build("float[4] z", "[only] r = Exp(z)").SerializeToString())
    both = pages.compile_to(cli, pages.layers(), tmp_path / "both.so", "--entry", f"two={second}")
    cli("profile", both, *QUICK, "--entry", "two", "--html", page)
    browser.open(page)
    open_graphs(browser)
    assert browser.texts(f"{BEFORE} .first") == ["input", "Exp", "output"]
    browser.run("entry.selectedIndex = 0; entry.dispatchEvent(new Event('change'))")
    browser.wait_for(".pane[data-complete]", 2)
    assert "Softmax" in browser.texts(f"{BEFORE} .first")
    browser.click("#tabs button", "Summary")
    assert "The profile is of the entry point two" in browser.texts(".findings")[0]


def test_names_stay_text(browser, show):
    show(pages.with_markup(), "--shape", f"{pages.MARKUP[0]}=2x4")
    count = "document.querySelectorAll('script, img').length"
    elements = browser.run(count)
    open_graphs(browser)
    for name in pages.MARKUP[:4]:
        browser.enter("#search", name + "w")
        assert browser.texts("#details h2") == [name]
        browser.click("#details tr.selectable", "step")
        assert name + "w" in browser.texts("#details")[0]
        assert "not launched" not in browser.texts("#details")[0]
    for part in ("longlong", "not-utf8"):
        browser.enter("#search", part)
        assert part in browser.texts("#details h2")[0]
    for view in VIEWS:
        browser.click("#tabs button", view)
    assert pages.MARKUP[1] in browser.texts("#memory label")[0]
    assert browser.run(count) == elements
    assert browser.run("document.body.scrollWidth <= innerWidth")


def test_thousands_of_nodes(browser, show):
    show(pages.deep(1500))
    open_graphs(browser)
    assert browser.texts(".pane .bar .faint")[0] == "6,000 nodes"
    browser.enter("#search", "bent1499")
    browser.click(f"{BEFORE} .vertex.chosen", "bent1499")
    browser.click(f"{AFTER} .vertex.linked", "product1499")
    boxes = browser.run(
        f"[...document.querySelectorAll('{BEFORE} .box')].map((box) => "
        "box.getBoundingClientRect().toJSON())"
    )
    assert 10 < len(boxes) < 300
    for i, a in enumerate(boxes):
        for b in boxes[:i]:
            assert abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"]
    browser.click("#tabs button", "Memory")
    assert len(browser.texts("#memory .block")) >= 1499


@pytest.mark.parametrize("text", [b"{", b'{"entries": [{"nodes": 3}], "texts": []}'])
def test_an_explanation_that_makes_no_sense(cli, browser, tmp_path, text):
    library = pages.compile_to(cli, pages.layers(), tmp_path / "model.so")
    section = struct.pack("<QQ", 1, len(text)) + zlib.compress(text)
    library.write_bytes(pages.with_section(library, lambda _: section))
    cli("inspect", library, "--html", tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    for view in VIEWS:
        browser.click("#tabs button", view)
    assert "explanation is damaged" in browser.texts("#memory .note")[0]
    browser.click("#tabs button", "Kernels")
    browser.click("#kernels tr.selectable")
    browser.wait_for("#details pre")
