"""The pages, in headless Chromium."""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import soundfile
import torch
from playwright.sync_api import expect, sync_playwright

from onmtlite.nlu import train
from tests.helpers import read_lines, write_lines
from tests.inference.checkpoints import random_checkpoint
from tests.media import picture, sound
from tests.nlu import assistant
from tests.pretrained_models import tiny_whisper
from tests.servers import serving
from tests.serving.requests import post, texts

REVERSING, COPYING, SAMPLING, NO_ATTENTION, IMAGES, SPEECH = range(1, 7)
TOKEN = "t0+ken"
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
    expect.set_options(timeout=30_000)  # the default 5 seconds would time the machine
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(context):
    """Afterwards: no script failed, and nothing was asked of another host."""
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.route(
        lambda url: not url.removeprefix("blob:").startswith("http://127.0.0.1:"),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def client(half_trained, media_models, tmp_path_factory):
    """One server for all the tests, with small limits."""
    with chdir(tmp_path_factory.mktemp("page")):
        torch.manual_seed(0)
        Path(random_checkpoint(copy_attn=True)).rename("<i>m.pt")
        sampling = {"random_sampling_topk": -1, "random_sampling_temp": 9, "min_length": 9, "max_length": 9}
        models = {
            REVERSING: {"model": str(half_trained), "name": "Reverser"},
            COPYING: {"model": "<i>m.pt", "opt": {"min_length": 6, "max_length": 6, "replace_unk": True}},
            SAMPLING: {
                "model": str(half_trained),
                "name": "Sampler",
                "opt": sampling | {"ban_unk_token": True},
            },
            NO_ATTENTION: {"model": random_checkpoint(global_attention="none"), "opt": {"max_length": 3}},
        }
        for number, kind in ((IMAGES, "img"), (SPEECH, "audio")):
            opt = {"min_length": 2, "max_length": 2, "ban_unk_token": True}
            models[number] = {"model": str(media_models / kind), "opt": opt}
        listed = [{"id": number, **model} for number, model in models.items()]
        Path("conf.json").write_text(json.dumps({"models_root": os.getcwd(), "models": listed}))
        config = Path("conf.json").resolve()
    limits = "-max_line_length 200 -max_lines 40 -max_cost 30 -max_body 20000"
    with serving(f"-config {config} -token {TOKEN} {limits}") as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


def visit(page, client, model=REVERSING):
    page.goto(f"{client.base_url}/?token={TOKEN}")
    expect(page.get_by_label("Model")).to_have_value(str(REVERSING))
    if model != REVERSING:
        page.get_by_label("Model").select_option(str(model))


def submit(page, lines):
    page.get_by_label("Text, one").fill("\n".join(lines))
    page.get_by_role("button", name="Translate").click()


def expect_done(page):
    expect(page.get_by_role("status")).to_have_text("Done.")


def test_by_keyboard_alone(page, client):
    visit(page, client)
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.type("a b c d")
    page.keyboard.press("Control+Enter")
    ranks = post(client, ["a b c d"], REVERSING, n_best=3, attention=True).json()
    expect(page.locator(".output")).to_have_text([rank[0]["tgt"] for rank in ranks])
    expect(page.locator(".score")).to_have_text([f"score {rank[0]['pred_score']:.3f}" for rank in ranks])
    expect(page.get_by_text("A score is the log-probability, adjusted for length")).to_be_visible()
    expect(page.locator("thead th")).to_have_text(list("abcd"))
    for key in ["Tab"] * 5 + ["ArrowDown"]:
        page.keyboard.press(key)
    expect(page.get_by_role("radio").nth(1)).to_be_checked()
    expect(page.locator("tbody th")).to_have_text(ranks[1][0]["tgt_tokens"])
    shown = page.locator("tbody td").evaluate_all("cells => cells.map(cell => Number(cell.ariaLabel))")
    assert shown == pytest.approx([weight for row in ranks[1][0]["attention"] for weight in row], abs=0.006)


def test_markup_stays_text(page, client):
    visit(page, client, COPYING)
    submit(page, [MARKUP])
    expect(page.locator("thead th")).to_have_text(MARKUP.split())
    (output,) = texts(post(client, [MARKUP], COPYING, n_best=3))
    assert "<" in output or "&" in output
    expect(page.locator(".output").first).to_have_text(output)
    expect(page.locator(".source")).to_have_text(MARKUP)
    expect(page.locator("h2")).to_have_text(f"Results of model {COPYING}: <i>m.pt")
    assert page.locator("main :is(img, b, i, script)").count() == 0
    assert page.title() == "onmtlite"


def test_a_file_gives_a_line_for_each_line_to_copy_or_download(page, client, toy):
    lines = read_lines(toy / "train.src")[:125]
    lines[1] = lines[3] = lines[124] = ""
    expected = [
        text
        for start in range(0, 125, 25)
        for text in texts(post(client, lines[start : start + 25], REVERSING, n_best=3))
    ]
    lines[119], expected[119] = "a " * 101, ""
    write_lines("file.txt", lines)
    visit(page, client)
    page.get_by_label("Or choose or drop a text").set_input_files("file.txt")
    expect(page.get_by_role("alert")).to_have_text("Line 120 was not translated: longer than 200 characters.")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator(".number")).to_have_text([str(number) for number in range(1, 126)])
    expect(page.locator("section").nth(119)).to_contain_text("Not translated")
    (second := page.locator(".output").nth(1)).click()
    expected[0] = second.inner_text()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").split("\n") == [*expected, ""]
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert read_lines(download.value.path()) == expected
    box = second.bounding_box()
    page.mouse.move(box["x"] + 1, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, middle)
    assert page.evaluate("getSelection().toString()").strip() == expected[0]


def test_requests_fit_the_servers_limits(page, client):
    sizes = []
    page.on("request", lambda request: request.post_data and sizes.append(len(request.post_data_buffer)))
    visit(page, client, NO_ATTENTION)
    submit(page, ["😀" * 199] * 30 + ["a" * 20000])
    expect(page.get_by_role("alert")).to_contain_text("Line 31 was not translated: larger than the server's")
    expect(page.locator("ol")).to_have_count(30)
    assert 10000 < max(sizes) <= 20000
    sizes.clear()
    page.locator(".output").first.click()
    expect(page.locator("#run-hint")).not_to_contain_text("attention")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert not sizes


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort("connectionrefused"), "The server cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "no usable answer (HTTP 502)"),
    ],
    ids=["stopped", "proxy"],
)
def test_a_failing_server_is_explained_keeps_results_and_recovers(page, client, fail, message):
    page.route("**/translator/**", fail)
    page.goto(f"{client.base_url}/?token={TOKEN}")
    expect(alert := page.get_by_role("alert")).to_contain_text(message)
    page.unroute("**/translator/**")
    submit(page, ["a b", "c d"])
    expect_done(page)
    page.route(
        "**/translate?*", lambda route: fail(route) if "h h" in route.request.post_data else route.continue_()
    )
    submit(page, ["h h"])
    expect(alert).to_contain_text(message)
    expect(alert).to_be_in_viewport()
    expect(page.locator(".source")).to_have_text(["a b", "c d"])
    submit(page, ["a"] * 40 + ["h h"] * 3)
    expect(alert).to_contain_text("Lines 41 to 43 were not translated.")
    expect(page.locator(".source")).to_have_count(40)


def test_a_click_draws_the_shown_outputs_map_and_moves_nothing(page, client):
    visit(page, client, SAMPLING)
    submit(page, ["a b", "c d e", "f"])
    expect_done(page)
    outputs = page.locator(".output").all_inner_texts()
    submit(page, [""])
    expect(page.get_by_role("alert")).to_have_text("Type some text first.")
    for result, place in ((0, 0), (1, 4), (1, 5)):
        (output := page.locator(".output").nth(place)).scroll_into_view_if_needed()
        before = output.bounding_box()
        page.mouse.click(before["x"] + 5, before["y"] + 5)
        expect(page.locator("section").nth(result).locator("tbody th")).to_have_text(outputs[place].split())
        assert output.bounding_box() == before
    assert page.locator(".output").all_inner_texts() == outputs


def test_results_name_their_model_after_a_switch(page, client):
    visit(page, client)
    held = []
    page.route("**/translate?*", lambda route: held.append(route))
    with page.expect_request("**/translate?*"):
        submit(page, ["a b", "c"])
    page.get_by_label("Model").select_option(label=f"{SAMPLING}: Sampler")
    held[0].continue_()
    expect_done(page)
    expect(page.locator("h2")).to_have_text(f"Results of model {REVERSING}: Reverser")
    expect(page.get_by_label("Model")).to_have_value(str(SAMPLING))


def test_a_dropped_file_and_a_wide_map_on_a_phone(page, client):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, client)
    lines = ["a b " * 40 + "c", "d e"]
    page.evaluate(DROP, ["windows.txt", list("\r\n".join(lines).encode("utf-8-sig"))])
    expect(page.locator(".source")).to_have_text(lines)
    page.locator(".output").first.click()
    expect(page.locator("thead th")).to_have_count(81)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("tbody tr").first.locator("td").last.scroll_into_view_if_needed()
    expect(page.locator("tbody th").first).to_be_in_viewport()
    page.evaluate(DROP, ["old.txt", list("é".encode("latin-1"))])
    expect(page.get_by_role("alert")).to_have_text("old.txt is not UTF-8 text.")


@pytest.mark.parametrize("model", [IMAGES, SPEECH], ids=["img", "audio"])
def test_a_picture_or_a_recording(page, client, model):
    picture("abc").save("f.png")
    soundfile.write("f.wav", sound("abc"), 8000)
    Path("notes.txt").write_text("abc")
    label, name, loaded = {
        IMAGES: ("an image", "f.png", ("img", "naturalHeight", 16)),
        SPEECH: ("a recording", "f.wav", ("audio", "duration", 0.24)),
    }[model]
    visit(page, client, model)
    page.get_by_label(f"Choose or drop {label}").set_input_files(name)
    expect(page.locator("tbody th")).to_have_count(2)
    expect(page.locator("tbody th")).to_have_text(page.locator(".output").first.inner_text().split())
    expect(page.get_by_label("Text, one")).to_be_hidden()
    expect(page.locator(loaded[0])).to_have_js_property(*loaded[1:])
    page.get_by_label(f"Choose or drop {label}").set_input_files("notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is damaged, or of another kind")


def test_whisper_shows_segments_and_saves_subtitles(page):
    soundfile.write("talk.wav", sound("abcd" * 20), 8000)
    with serving(f"-model {tiny_whisper()}") as client:
        with open("talk.wav", "rb") as file:
            expected = client.post(
                "/v1/audio/transcriptions", files={"file": file}, data={"response_format": "srt"}
            )
        page.goto(str(client.base_url))
        page.get_by_label("Choose or drop a recording").set_input_files("talk.wav")
        expect_done(page)
        expect(page.locator(".output")).to_have_count(expected.text.count(" --> "))
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert download.value.suggested_filename == "talk.srt"
        assert Path(download.value.path()).read_bytes() == expected.content != b""


def test_the_token_is_typed_in_and_the_openapi_pages_example_translates(page, client):
    page.goto(str(client.base_url))
    for typed, message in (("wrong", "needs its token"), (TOKEN, "does not accept")):
        expect(page.get_by_role("alert")).to_contain_text(message)
        page.get_by_label("This server's token").fill(typed)
        page.keyboard.press("Enter")
    expect(page.get_by_label("This server's token")).to_be_hidden()
    page.get_by_role("link", name="API").click()
    page.locator('[data-path="/translator/translate"]').click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/translator/translate*") as reply:
        page.get_by_role("button", name="Execute").click()
    assert reply.value.json()[0][0]["tgt"] == texts(post(client, ["A dog runs."], REVERSING))[0]


def test_the_nlu_page_ranks_intents_and_highlights_entities(page):
    train(assistant.config(), assistant.write("nlu.yml", assistant.DATA), "models", "m")
    with serving(f"-model models -token {TOKEN}") as client:
        page.goto(str(client.base_url))
        page.get_by_label("Message").fill(text := "😀 book a ticket to nyc <b>please</b>")
        page.get_by_role("button", name="Parse").click()
        expect(page.get_by_role("alert")).to_have_text("This server needs its token.")
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".message")).to_have_text(text.replace("nyc", "nyccity"))
        expect(page.locator("mark")).to_have_text("nyccity")
        rows = page.locator(".output").all_inner_texts()
        assert (rows[0], len(rows), rows[-1]) == ("book", 4, 'city = "New York"')
        expect(page.get_by_role("heading", name="Intents, by m.pt")).to_be_visible()


def test_a_document_comes_back_translated(page, client):
    visit(page, client)
    subtitles = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n"
    with page.expect_download() as download:
        page.evaluate(DROP, ["talk.SRT", list(subtitles.format("a b").encode())])
    assert download.value.suggested_filename == "talk.translated.SRT"
    assert Path(download.value.path()).read_text() == subtitles.format(
        *texts(post(client, ["a b"], REVERSING))
    )
    page.evaluate(DROP, ["bad.xlf", list(b"<xliff>")])
    expect(page.get_by_role("alert")).to_contain_text("bad.xlf:1:")


def test_a_document_comes_back_as_a_download(page, client):
    cue = "1\n00:00:01,000 --> 00:00:02,000\n{}\n"
    Path("talk.srt").write_text(cue.format("a b c"))
    visit(page, client)
    with page.expect_download() as download:
        page.get_by_label("Or choose or drop a text").set_input_files("talk.srt")
    assert download.value.suggested_filename == "talk.translated.srt"
    assert Path(download.value.path()).read_text() == cue.format(*texts(post(client, ["a b c"], REVERSING)))
