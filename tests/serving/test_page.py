"""The pages, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import SMALL_TRANSFORMER, run, write_reversal
from tests.inference.checkpoints import random_checkpoint
from tests.media import write_media
from tests.servers import serving
from tests.serving.requests import post, texts

MARKUP = "<img/src=x/onerror=document.title=1> <b>a</b> &amp; </h2><script>document.title=2</script>"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("there is no `chromium` program; install it, or name it in $CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Afterwards: no script failed, and nothing was asked of another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.route(
        lambda url: not url.startswith("http://127.0.0.1:"),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def client(half_trained):
    with serving(f"-model {half_trained} -token t0ken -max_line_length 200") as client:
        client.params = {"token": "t0ken"}
        yield client


def visit(page, client, path="/"):
    page.goto(f"{client.base_url}{path}?token=t0ken")


def test_by_keyboard_alone(page, client):
    visit(page, client)
    expect(page.get_by_label("Model")).to_have_value("0")
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.type("a b c d")
    page.keyboard.press("Control+Enter")
    ranks = post(client, ["a b c d"], n_best=3, attention=True, token="t0ken").json()
    expect(page.locator(".output")).to_have_text([rank[0]["tgt"] for rank in ranks])
    expect(page.locator("thead th")).to_have_text(list("abcd"))
    for key in ["Tab"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("li button").nth(1)).to_have_attribute("aria-pressed", "true")
    expect(page.locator("tbody th")).to_have_text(ranks[1][0]["tgt_tokens"])
    shown = page.locator("tbody td").evaluate_all("cells => cells.map(cell => Number(cell.ariaLabel))")
    assert shown == pytest.approx([weight for row in ranks[1][0]["attention"] for weight in row], abs=0.006)


def test_markup_stays_text(page):
    model = random_checkpoint(copy_attn=True)
    Path(model).rename("<i>m.pt")
    with serving("-model <i>m.pt -max_length 6 -min_length 6 -replace_unk") as client:
        visit(page, client)
        page.get_by_label("Text, one").fill(MARKUP)
        page.get_by_role("button", name="Translate").click()
        expect(page.locator("thead th")).to_have_text(MARKUP.split())
        (output,) = texts(post(client, [MARKUP], n_best=3))
    assert "<" in output or "&" in output
    expect(page.locator(".output").first).to_have_text(output)
    expect(page.locator("h2")).to_have_text(MARKUP)
    expect(page.locator("option")).to_have_text("0: <i>m.pt")
    assert page.locator("main :is(img, b, i, script)").count() == 0
    assert page.title() == "onmtlite"


def test_a_dropped_file_and_an_error_on_a_phone(page, client):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, client)
    expect(page.get_by_label("Model")).to_have_value("0")
    lines = ["a b " * 40 + "c", "d e"]
    page.evaluate(DROP, ["windows.txt", list("\r\n\r\n".join(lines).encode("utf-8-sig"))])
    expect(page.locator("h2")).to_have_text(lines)
    expect(page.locator("thead th")).to_have_count(81)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.evaluate(DROP, ["old.txt", list("é".encode("latin-1"))])
    expect(page.get_by_role("alert")).to_have_text("old.txt is not UTF-8 text.")
    page.evaluate(DROP, ["long.txt", list(b"a" * 201)])
    expect(page.get_by_role("alert")).to_contain_text("longer than 200 characters")


def test_choosing_an_image_model_and_a_picture(page, half_trained):
    write_reversal("t", 4)
    write_media("t", "img")
    run("preprocess -data_type img -train_src t.src -train_tgt t.tgt -save_data d")
    run(f"train {SMALL_TRANSFORMER} -data d -train_steps 1 -conv_channels 4 4")
    models = f'[{{"model": "{half_trained}"}}, {{"model": "model"}}]'
    Path("conf.json").write_text(f'{{"models_root": ".", "models": {models}}}')
    with serving("-config conf.json -min_length 2 -max_length 2") as client:
        visit(page, client)
        page.get_by_label("Model").select_option("1")
        page.get_by_label("Choose or drop an image").set_input_files("t 0.png")
        expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Text, one")).to_be_hidden()
    assert page.get_by_alt_text("t 0.png").evaluate("image => image.naturalHeight") == 16


def test_the_heat_map_is_of_the_output_shown_and_only_where_there_is_attention(page):
    sampling = "-random_sampling_topk -1 -random_sampling_temp 9 -min_length 9 -max_length 9"
    for attention in ("general", "none"):
        with serving(f"-model {random_checkpoint(global_attention=attention)} {sampling}") as client:
            visit(page, client)
            page.get_by_label("Text, one").fill("a b")
            page.get_by_role("button", name="Translate").click()
            if attention == "none":
                expect(page.get_by_role("status")).to_have_text("Done.")
                expect(page.locator("li button").first).to_be_disabled()
            else:
                expect(page.locator("tbody th")).to_have_count(9)
                expect(page.locator("tbody th")).to_have_text(
                    page.locator(".output").first.inner_text().split()
                )


def test_the_openapi_page_needs_no_other_host(page, client):
    visit(page, client)
    page.get_by_role("link", name="API").click()
    page.locator('[data-path="/translator/translate"]').click()
    expect(page.get_by_text("A dog runs.")).to_be_visible()
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
