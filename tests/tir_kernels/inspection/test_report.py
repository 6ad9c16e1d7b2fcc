"""The page, in Chromium."""

import re
import shutil
from pathlib import Path

import pytest

import tir_kernels as tirk
from tests.tir_kernels.inspection import slow
from tests.tir_kernels.inspection.test_export import renamed
from tir_kernels.inspection import findings, report
from tir_kernels.inspection.subject import Subject

MARKUP = "</template></title></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = next(found, None) or pytest.skip("there is no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a file, and at the end insists that it fetched nothing and logged no error."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda said: events.append(said))

    def open_file(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_file
    assert events == [page.url]
    page.close()


@pytest.mark.lengthy
def test_a_recipes_page(cli, visit):
    cli("report", "--schedule", "mma:swizzle=0", "-o", "page.html", "--strict", status=1)
    page = visit("page.html")
    assert page.locator(".finding", has_text="bank conflicts").count() == 2

    left, right = page.locator(".pane pre").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert right.text_content() == tirk.build(tirk.Problem(arch="sm_90a"), "mma:swizzle=0").cuda
    page.get_by_label("Left stage").select_option("sass")
    assert "HMMA.16816.F32" in left.text_content()

    for step, added in (("pipeline", '"tirk.stages": 3'), ("share_copies", "cp_async_16")):
        change = page.locator("details", has=page.locator("summary", has_text=step))
        change.locator("summary").click()
        assert change.locator("ins", has_text=added).first.is_visible()

    assert "B_tile 49,152 bytes at 49,152" in page.locator("#shared").inner_text()
    for kind in ("life", "read", "write"):
        assert page.locator(f"#shared svg rect.{kind}").first.is_visible()

    # As in the PTX manual's figure of m16n8k16's A: row 9, columns 10 and 11.
    page.locator("#fragments table").first.locator("tr").nth(10).locator("td").nth(5).hover()
    assert page.locator("#tip").inner_text() == "thread 5, register a3: m = 9, k = 10..11"
    assert page.locator(".lit").count() == 4
    assert first_column(page) == list("00000000")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_top_kernels_page(cli, visit):
    cli("report", "--schedule", "wgmma", "--strict", "--sms", "132")
    page = visit("report.html")
    assert first_column(page) == list("01234567")
    page.locator("#swizzles table").first.locator("tr").nth(4).locator("td").nth(1).hover()
    assert (
        page.locator("#tip").inner_text() == "A_tile[3, 8..15]: byte 416 of the tile, banks 8..11"
    )
    starts = {
        name: int(page.get_by_label(f"The uses of {name}").locator(".life").get_attribute("x"))
        for name in ("full", "A_tile", "C_staging")
    }
    assert starts["full"] < starts["A_tile"] < starts["C_staging"]


def first_column(page):
    cells = page.locator("#swizzles table").first.locator("td:first-of-type")
    return cells.all_inner_texts()[:8]


def test_users_text_stays_text(tmp_path, visit):
    program = renamed(slow.transpose(swizzled=False), {"tile": MARKUP})
    kernel = tirk.build(program.with_attr("note", MARKUP), arch="sm_90a")
    subject = Subject.of(kernel, name=MARKUP)
    (tmp_path / "page.html").write_text(report.page(subject, findings.review(subject)), "utf-8")
    page = visit(tmp_path / "page.html")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.title().startswith(MARKUP)
    for place in ("h1", ".finding h3", "#shared", ".pane pre"):
        assert page.locator(place).first.filter(has_text=re.compile(re.escape(MARKUP))).count()
