"""The site in headless Chromium. Every test also fails on a script error or a request for anything but the page."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import report_samples as samples
from support.stored import flips, make_cell, questions, run, seen, write

from pinmatrix.cli import main
from pinmatrix.judging.verdicts import judge
from pinmatrix.reports.site.page import render_html, write_site

RESULTS = Path(__file__).parents[2] / "results"
PHONE = {"width": 375, "height": 740}
WORKING_PAIR = "serving/vllm0.26.0-fi0.6.14-sm90-flashinfer"
CONTRASTS = """marks => marks.map((mark) => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  let behind = mark;
  while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
  const pair = [light(getComputedStyle(mark).color), light(getComputedStyle(behind).backgroundColor)];
  return Math.max(...pair) / Math.min(...pair);
})"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    pages, faults = [], []

    def visit(file, fragment="", **options):
        page = browser.new_page(offline=True, **options)
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
        page.goto(f"{file.as_uri()}#{fragment}")
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    samples.write_serving(folder / "results")
    samples.write_kernels(folder / "results")
    grid = samples.grid_cells(["0.27.0", "0.28.0"], [f"0.7.{n}" for n in range(20)])
    write_site(samples.verdicts_in(folder / "results") + judge(grid), folder)
    return folder / "index.html"


def single_page(folder, verdicts):
    (folder / "page.html").write_text(render_html(verdicts), encoding="utf-8")
    return folder / "page.html"


def test_the_first_screen_answers_the_question(visit, site):
    page = visit(site)
    answer = page.locator("#answer")
    expect(answer.locator("h2")).to_have_text("FlashInfer 0.6.14")
    expect(answer).to_contain_text("ran and passed")
    expect(answer.locator("pre")).to_have_text("uv pip install vllm==0.26.0 flashinfer-python==0.6.14")
    expect(answer).to_contain_text("negative_logits was not run on this release, and fails on the earlier 0.6.11")

    page.get_by_label("My vLLM").select_option("0.22.1")
    expect(answer.locator("h2")).to_have_text("FlashInfer 0.7.0")
    expect(answer).to_contain_text("--override overrides.txt")
    expect(answer).not_to_contain_text("Kernel faults")
    page.get_by_label("My GPU").select_option("sm100")
    expect(answer.locator("h2")).to_have_text("No FlashInfer can be recommended")

    page.get_by_label("My vLLM").select_option("0.28.0")
    page.reload()
    expect(answer).to_contain_text("checked without a GPU")
    expect(answer).not_to_contain_text("passed")
    expect(answer).to_contain_text("cannot serve: MoE")
    expect(page.locator("#options button")).to_have_text(["○ 0.7.1 to 0.7.19", "▲ 0.7.0"])


def test_an_inconclusive_run_of_flashinfer_is_not_called_untested(visit, tmp_path):
    def served(cell, scores):
        backends = {"attention_backend": cell.variant.knobs.attention_backend}
        return write(
            tmp_path / "results", cell, run(seen("server"), data={"gsm8k": questions(scores)}, backends=backends)
        )

    before, after = flips(100, lost=2, gained=1)
    baseline = make_cell("triton", backend="TRITON_ATTN", checks=samples.GSM8K)
    cells = [served(baseline, before)]
    expect(visit(single_page(tmp_path, judge(cells))).locator("#answer")).to_contain_text("so that is untested")
    cells.append(served(make_cell("flashinfer", backend="FLASHINFER", checks=samples.GSM8K, baseline=baseline), after))
    page = visit(single_page(tmp_path, judge(cells)))
    expect(page.locator("#answer")).not_to_contain_text("untested")
    page.locator("#answer").get_by_text("inconclusive", exact=True).click()
    expect(page.locator("dialog")).to_contain_text("variant flashinfer")


def test_a_square_says_what_it_rests_on(visit, tmp_path):
    page = visit(single_page(tmp_path, judge([samples.shared_cell()])))
    expect(page.locator("#legend")).to_contain_text("(shared) it ran in another cell")
    page.locator("td button", has_text="✓ pass (unconfirmed, shared)").click()
    expect(page.locator("dialog")).to_contain_text("it ran in vllm0.25.1-fi0.6.14-sm90-default")


def test_filters_live_in_the_address(visit, site):
    page = visit(site, "arch=sm100&variant=no-such-variant")
    squares = page.locator("td button")
    expect(squares).to_have_text(["· not run", "◇ compiles", "○ checked"])
    expect(page.locator("td .pinned")).to_have_accessible_name(
        "0.26.0 with FlashInfer 0.6.14: compiled for this arch without a GPU, vLLM's own pin"
    )
    page.select_option("[name=arch]", "sm90")
    page.select_option("[name=check]", "page_overflow")
    page.reload()
    expect(squares).to_have_text(["✗ fail", "✓ pass", "✓ pass"])
    page.goto(f"{site.as_uri()}#variant=triton&check=api")
    expect(squares).to_have_text(["○ checked"])
    page.select_option("[name=matrix]", "kernels")
    expect(page.locator("#tables")).to_have_text("No cell matches these filters.")


def test_a_cell_opens_to_its_evidence(visit, site):
    detail = visit(site, f"cell={WORKING_PAIR}").locator("dialog")
    for text in ("FLASHINFER", "Test GPU", "580.0", "2026-01-01", "starting\nready", "9 lost, 7 gained", "--rerun"):
        expect(detail).to_contain_text(text)
    expect(detail.locator("figure svg")).to_be_visible()
    expect(detail.locator("figcaption")).to_contain_text("0.7 and +0.4")
    for name, content in (("Lock (requirements.txt)", samples.LOCK), ("Dockerfile", samples.DOCKERFILE)):
        href = detail.get_by_role("link", name=name).get_attribute("href")
        assert (site.parent / href).read_text() == content


def test_it_works_by_keyboard(visit, site):
    page = visit(site, "matrix=serving&variant=flashinfer")
    page.focus("[name=check]")
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail-title")).to_have_text("vLLM 0.26.0 with FlashInfer 0.6.14")
    assert "cell=serving" in page.url
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{site.as_uri()}#matrix=serving&variant=flashinfer")
    expect(page.locator(":focus")).to_have_text("✓ pass")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("· not run")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_can_be_read(visit, site, scheme):
    page = visit(site, viewport=PHONE, color_scheme=scheme)
    expect(page.locator("#answer pre")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert min(page.locator(".mark, .aside, .link, h1").evaluate_all(CONTRASTS)) >= 4.5
    assert (page.evaluate("getComputedStyle(document.body).color") == "rgb(29, 35, 48)") == (scheme == "light")
    page.get_by_text("See the evidence").click()
    assert page.locator("dialog").evaluate("dialog => dialog.scrollWidth") <= PHONE["width"]


def test_text_from_results_is_never_markup(visit, tmp_path):
    samples.write_hostile(tmp_path)
    page = visit(single_page(tmp_path, samples.verdicts_in(tmp_path)))
    expect(page.locator("#question")).to_be_hidden()
    page.locator("td button").first.click()
    expect(page.locator("details pre").last).to_contain_text("</script><img src=x onerror=document.title=1>")
    expect(page.locator("img, dialog a")).to_have_count(0)


def test_of_ten_thousand_cells_only_those_near_the_screen_are_drawn(visit, tmp_path):
    releases = [f"0.{n}.0" for n in range(50)]
    cells = [
        cell for arch in ("sm80", "sm90", "sm100", "sm120") for cell in samples.grid_cells(releases, releases, arch)
    ]
    page = visit(single_page(tmp_path, judge(cells)))
    assert 0 < page.locator("td").count() < len(cells) == 10_000
    last = page.locator(".scroll").last
    last.scroll_into_view_if_needed()
    last.locator("button").last.click()
    expect(page.locator("dialog")).to_contain_text("pinmatrix check --vllm 0.49.0 --flashinfer 0.49.0")


@pytest.mark.skipif(not (RESULTS / "grid.json").exists(), reason="this copy has no results/ folder with a grid")
def test_the_published_results_make_a_site(visit, tmp_path):
    options = ["--grid", str(RESULTS / "grid.json"), "--format", "html", "--output", str(tmp_path)]
    assert main(["report", str(RESULTS), *options]) != 2
    page = visit(tmp_path / "index.html", viewport=PHONE)
    expect(page.locator("#answer pre")).to_contain_text("uv pip install vllm==")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    keys = [f"{verdict.plan.cell.matrix}/{verdict.plan.cell.id}" for verdict in samples.verdicts_in(RESULTS)]
    for key in keys[:: max(1, len(keys) // 8)]:
        page.evaluate("key => { location.hash = new URLSearchParams({ cell: key }) }", key)
        expect(page.locator("dialog")).to_contain_text(f"--only {key.partition('/')[2]} --rerun")
    page.keyboard.press("Escape")
    page.select_option("[name=matrix]", "grid")
    expect(page.locator("td .pinned").first).to_be_attached()
    expect(page.locator("td .passed")).to_have_count(0)
