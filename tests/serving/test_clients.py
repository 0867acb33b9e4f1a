"""Documents, LibreTranslate's clients, and other sites' pages."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore
from urllib.error import HTTPError

import pytest
from libretranslatepy import LibreTranslateAPI

from onmtlite.serving import answering
from tests.helpers import refused
from tests.servers import serving
from tests.serving.requests import assert_fails, post, texts

SUBTITLES = b"1\r\n00:00:01,000 --> 00:00:02,000\r\n%s\r\n\r\n"
KEYED = {"source": "xx", "target": "yy", "api_key": "k"}


@pytest.fixture(scope="module")
def client(half_trained):
    flags = "-languages xx yy -token k -cors_origins HTTPS://a.example/"
    with serving(f"-model {half_trained} {flags}") as client:
        yield client


@pytest.fixture(scope="module")
def expected(client):
    lines = ["a b", "c d e"]
    return dict(zip(lines, texts(post(client, lines, token="k")), strict=True))


def test_a_published_client_translates(client, expected, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    theirs = LibreTranslateAPI(str(client.base_url), "k")
    assert [(each["code"], each["targets"]) for each in theirs.languages()] == [("xx", ["yy"]), ("yy", [])]
    assert theirs.translate("a b\n\nc d e", "xx", "yy") == "\n\n".join(expected.values())
    with pytest.raises(HTTPError, match="401"):
        LibreTranslateAPI(str(client.base_url), "wrong").translate("a b", "xx", "yy")


def test_lists_alternatives_and_html(client, expected):
    asked = KEYED | {"q": ["a b", ""], "source": "auto", "alternatives": 2}
    reply = client.post("/translate", json=asked).json()
    ranks = post(client, ["a b"], n_best=3, token="k").json()
    assert reply["translatedText"] == [expected["a b"], ""]
    assert reply["alternatives"][0] == [rank[0]["tgt"] for rank in ranks[1:]]
    assert reply["detectedLanguage"][0]["language"] == "xx"
    reply = client.post("/translate", json=KEYED | {"q": '<p class="x">a b</p>', "format": "html"})
    assert reply.json() == {"translatedText": f'<p class="x">{expected["a b"]}</p>'}


def test_another_language_is_refused(client):
    reply = client.post("/translate", json=KEYED | {"q": "a b", "target": "fr"})
    assert_fails(reply, 400, "No model translates xx to fr; there is xx to yy.")


def test_a_document_comes_back_as_a_file(client, expected, monkeypatch):
    files, translated = {"file": ("ä b.srt", SUBTITLES % b"a b")}, SUBTITLES % expected["a b"].encode()
    assert client.post("/translator/translate_document?token=k", files=files).content == translated
    assert client.post("/translate_file", files=files, data=KEYED | {"api_key": ""}).status_code == 401
    first = client.post("/translate_file", files=files, data=KEYED).json()["translatedFileUrl"]
    reply = client.get(first)
    assert reply.content == translated
    assert reply.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A4%20b.yy.srt"
    monkeypatch.setattr("onmtlite.serving.libretranslate.MOST_DOWNLOAD_BYTES", 1)
    second = client.post("/translate_file", files=files, data=KEYED).json()["translatedFileUrl"]
    assert [client.get(address).status_code for address in (first, second)] == [404, 200]
    reply = client.post("/translate_file", files={"file": ("a.xlf", b"<xliff>\n<a></xliff>")}, data=KEYED)
    assert_fails(reply, 400, "a.xlf:2:")


def test_a_large_document_is_refused_before_it_is_parsed(client, monkeypatch):
    monkeypatch.setattr(answering, "parse_document", None)
    text = "a *b*\n\n" * 40_000
    for reply in (
        client.post("/translator/translate_document?token=k", files={"file": ("a.md", text.encode())}),
        client.post("/translate", json=KEYED | {"q": [text[:200_000]] * 2, "format": "html"}),
    ):
        assert_fails(reply, 413, "larger than 262144 bytes")


def test_a_short_text_does_not_queue_behind_long_documents(client, expected, monkeypatch):
    parse, started, release = answering.parse_document, Semaphore(0), Event()

    def stalling(content, name):
        if name == "long.txt":
            started.release()
            release.wait()
        return parse(content, name)

    monkeypatch.setattr(answering, "parse_document", stalling)
    upload = {"files": {"file": ("long.txt", b"\n" * 20_000)}, "data": KEYED}
    with ThreadPoolExecutor(2) as pool:
        uploads = [pool.submit(client.post, "/translate_file", **upload) for _ in range(2)]
        try:
            assert started.acquire(timeout=60)
            reply = client.post("/translate", json=KEYED | {"q": "a b"})
            assert not started.acquire(blocking=False)
        finally:
            release.set()
    assert reply.json() == {"translatedText": expected["a b"]}
    assert [own.result().status_code for own in uploads] == [200, 200]


@pytest.mark.parametrize(
    ("origin", "is_allowed"), [("https://a.example", True), ("https://b.example", False)]
)
def test_only_listed_origins_may_call(client, origin, is_allowed):
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    for reply in (client.options("/translate", headers=asking), client.get("/metrics", headers=asking)):
        assert (reply.headers.get("access-control-allow-origin") == origin) == is_allowed


def test_by_default_no_origin_may_call_and_there_are_no_such_routes(half_trained):
    with serving(f"-model {half_trained}") as client:
        reply = client.get("/languages", headers={"Origin": "https://a.example"})
    assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (404, False)
    assert "https://example.org" in refused(f"serve -model {half_trained} -cors_origins a.example")
