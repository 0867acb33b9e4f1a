"""The server as its clients see it."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import soundfile
from PIL import Image

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.io import storage
from onmtlite.vocab import Vocab
from tests.helpers import (
    ROOT,
    made_up_sentences,
    read_lines,
    refused,
    run,
    write_lines,
)
from tests.inference.checkpoints import random_checkpoint, translate
from tests.media import picture, sound
from tests.servers import serving, wait_until
from tests.serving.requests import assert_fails, post, texts


def write_config(*models):
    Path("conf.json").write_text(json.dumps({"models_root": ".", "models": models}))


@pytest.fixture(scope="module")
def client(half_trained):
    with serving(f"-model {half_trained} -max_lines 50 -max_line_length 100") as client:
        yield client


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_answers_are_the_command_lines(toy, half_trained, engine):
    flags, lines = (
        f"-model {half_trained} -engine {engine} -n_best 2 -report_align",
        read_lines(toy / "test.src"),
    )
    expected = translate(f"{flags} -src {toy}/test.src -with_score")
    with serving(flags) as client:
        ranks = post(client, lines).json()
    for rank, answers in enumerate(ranks):
        for line, answer, written in zip(lines, answers, expected[rank::2], strict=True):
            output, score = written.split("\t")
            assert answer.keys() == {"src", "tgt", "n_best", "pred_score", "align", "align_score"}
            assert (answer["src"], answer["n_best"]) == (line, 2)
            assert f"{answer['tgt']} ||| {answer['align'][0]}" == output
            assert answer["pred_score"] == pytest.approx(float(score), abs=2e-4)
    assert len(ranks) == 2


def test_bodies_as_old_clients_send_them(client):
    body = "\ufeff" + json.dumps([{"src": " a b\n", "id": "0", "more": 1}, {"src": ""}, {"src": "  "}])
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # curl's default
    first, *empty = client.post("/translator/translate", content=body, headers=form).json()[0]
    assert first["tgt"] == f" {texts(post(client, ['a b']))[0]}\n"
    assert [(answer["tgt"], answer["pred_score"]) for answer in empty] == [("", 0), ("", 0)]


def test_a_request_may_change_the_search_and_ask_for_attention(client):
    ranks = post(client, ["a b c"], n_best=3, attention=True).json()
    assert len({rank[0]["tgt"] for rank in ranks}) == 3
    for (answer,) in ranks:
        assert (answer["src_tokens"], answer["tgt_tokens"]) == (["a", "b", "c"], answer["tgt"].split())
        assert list(map(sum, answer["attention"])) == pytest.approx([1] * len(answer["tgt_tokens"]), abs=1e-3)
    assert len(texts(post(client, ["a b c"], max_length=1))[0].split()) == 1
    assert texts(client.post("/translator/translate", json=[{"src": "a b", "prefix": "h h"}]))[0][:3] == "h h"


def test_the_attention_of_a_given_output_is_that_of_the_same_output_when_found(client, monkeypatch):
    _, (found,) = post(client, ["a b c"], n_best=2, attention=True).json()
    inputs = [{"src": "a b c", "output": found["tgt"]}]
    ((given,),) = client.post("/translator/translate?attention=1", json=inputs).json()
    assert (given["tgt"], given["tgt_tokens"]) == (found["tgt"], found["tgt_tokens"])
    np.testing.assert_allclose(given["attention"], found["attention"], atol=2e-4)
    monkeypatch.setattr("onmtlite.serving.translation_app.MOST_ATTENTION_WEIGHTS", 2)
    assert_fails(post(client, ["a b c"], attention=True), 413, "more than 2 weights")


@pytest.mark.parametrize(
    ("body", "query", "status", "message"),
    [
        (b"", "", 400, "Invalid JSON"),
        (b"[\xff]", "", 400, "Invalid JSON"),
        (b'[{"src": "\\ud800"}]', "", 400, "Invalid JSON"),
        (b"[" * 100000, "", 400, "recursion limit"),
        (b"[]", "", 400, "no input"),
        (b'{"src": "a"}', "", 400, "valid array"),
        (b'[{"src": "a"}, {"src": 1}]', "", 400, "body.1.src"),
        (b'[{"src": "a", "id": 7}]', "", 404, "No such model '7'"),
        (b'[{"src": "a"}]', "nbest=3", 400, "query.nbest"),
        (b'[{"src": "a"}]', "n_best=33", 400, "query.n_best"),
        (b'[{"src": "a"}, {"src": "b"}]', "attention=true", 413, "one input"),
        (b'[{"src": "a", "output": "a"}]', "", 400, "needs attention"),
        (json.dumps([{"src": "a"}] * 51), "", 413, "more than 50 inputs"),
        (json.dumps([1] * 51), "", 413, "more than 50 inputs"),
        (json.dumps([{"src": "a"}, {"src": "a" * 101}]), "", 413, "input:2: longer than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_say_why(client, body, query, status, message):
    assert_fails(client.post(f"/translator/translate?{query}", content=body), status, message)


def test_other_failures_keep_the_same_json(client):
    assert client.head("/translator/health").status_code == 200
    assert_fails(client.get("/nowhere"), 404, "Not Found")
    assert_fails(client.get("/translator/translate"), 405, "Not Allowed")
    assert_fails(client.get("/translator/unload_model/x"), 400, "model_id")
    assert_fails(client.get("/translator/to_gpu/0"), 409, "no `gpu`")
    assert_fails(client.post("/translator/translate_file", files={"file": b"a"}), 415, "reads text")


def test_models_load_on_demand_and_unload(half_trained):
    shutil.copy(half_trained, "m.pt")
    write_config(
        {"id": 100, "model": "m.pt", "load": True, "opt": {"gpu": -1, "beam_size": 1, "verbose": False}},
        {
            "models": ["m.pt", "m.pt"],
            "timeout": 0.2,
            "on_timeout": "unload",
            "opt": {"tgt_file_prefix": True},
        },
    )
    with serving("--config conf.json --url_root /mt/ -min_length 4 -max_length 4") as client:

        def loaded():
            return {model["model_id"]: model["loaded"] for model in client.get("/mt/models").json()}

        assert loaded() == {100: True, 0: False}
        inputs = [{"src": "a b c d e f g", "ref": "a a"}]
        assert texts(client.post("/mt/translate", json=inputs))[0].startswith("a a")
        wait_until(lambda: not loaded()[0])
        assert client.get("/mt/to_cpu/100").json() == {"status": "ok", "model_id": 100}
        assert client.get("/mt/unload_model/100").json() == {"status": "ok", "model_id": 100}
        assert loaded() == {100: False, 0: False}
        inputs[0]["id"] = 100
        Path("m.pt").write_bytes(b"cut short")
        assert_fails(client.post("/mt/translate", json=inputs), 503, "damaged")
        shutil.copy(half_trained, "m.pt")
        assert len(texts(client.post("/mt/translate", json=inputs))[0].split()) == 4
        assert loaded()[100]


def test_a_clone_changes_only_the_search(half_trained):
    with serving(f"-model {half_trained} -gpu -1") as client:

        def clone(**opt):
            return client.post("/translator/clone_model/0", json={"opt": opt})

        for name, value in {
            "phrase_table": "table",
            "plugins": "mine.py",
            "gpu": 0,
            "config": "c.yaml",
        }.items():
            assert_fails(clone(**{name: value}), 400, f"cannot change {name}")
        assert_fails(clone(beam_size=1000), 400, "at most 32")
        assert_fails(clone(min_length=9, max_length=2), 400, "above -max_length")
        assert_fails(clone(ignore_when_blocking=["a"] * 5000), 413, "larger than")
        made = clone(n_best=2, gpu=-1).json()
        assert (made["status"], made["model_id"], made["load_time"] > 0) == ("ok", 1, True)
        assert [len(post(client, ["a b"], model).json()) for model in (0, 1)] == [1, 2]
        assert len(client.get("/translator/models").json()) == 2


@pytest.mark.parametrize(
    "tokenizer",
    [
        {"type": "sentencepiece", "model": "p.model"},
        {"type": "pyonmttok", "mode": "none", "params": {"sp_model_path": "p.model"}},
    ],
)
def test_a_listed_tokenizer_splits_and_joins(tokenizer):
    lines = made_up_sentences(200)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix="p", vocab_size=26, minloglevel=2, hard_vocab_limit=False
    )
    pieces = sentencepiece.SentencePieceProcessor(model_file="p.model")
    side = Side(Tokenizer(), Vocab([pieces.id_to_piece(n) for n in range(3, len(pieces))]))
    model = random_checkpoint(lexicon=Lexicon(side, side))
    write_lines("split", [" ".join(pieces.encode(line, out_type=str)) for line in lines[:5]])
    split = translate(f"-model {model} -src split -min_length 6 -max_length 6 -ban_unk_token")
    opt = {"min_length": 6, "max_length": 6, "ban_unk_token": True, "report_align": True}
    write_config({"model": model, "tokenizer": {"src": tokenizer, "tgt": tokenizer}, "opt": opt})
    with serving("--model_config conf.json") as client:
        reply = post(client, lines[:5])
    assert texts(reply) == [" ".join(pieces.decode(line.split()).split()) for line in split]
    for answer in reply.json()[0]:
        links = [tuple(map(int, link.split("-"))) for link in answer["align"][0].split()]
        assert {j for _, j in links} == set(range(len(answer["tgt"].split())))
        assert max(i for i, _ in links) < 4


def test_an_old_checkpoint_is_served_as_it_is():
    flags = f"-model {ROOT}/tests/fixtures/opennmt/3.5.1-transformer.pt -max_length 9"
    source = ROOT / "tests/fixtures/opennmt/test.src"
    with serving(flags) as client:
        assert texts(post(client, read_lines(source))) == translate(f"{flags} -src {source}")


@pytest.mark.parametrize("kind", ["img", "audio"])
def test_media_models_take_uploads_and_never_paths(media_models, kind):
    picture("abc").save("f", "PNG") if kind == "img" else soundfile.write(
        "f", sound("abc"), 8000, format="WAV"
    )
    write_lines("list", ["f"])
    flags = f"-model {media_models / kind} -min_length 3 -max_length 3"
    expected, score = translate(f"{flags} -src list -with_score")[0].split("\t")
    with serving(f"{flags} -max_line_cost 20") as client:

        def upload(content):
            return client.post("/translator/translate_file?attention=1", files={"file": ("f", content)})

        ((answer,),) = upload(Path("f").read_bytes()).json()
        assert (answer["tgt"], len(answer["attention"])) == (expected, 3)
        assert answer["pred_score"] == pytest.approx(float(score), abs=1e-4)
        assert_fails(
            upload(b""), 400, "f is damaged"
        )  # though the server's folder has a good one of that name
        assert_fails(post(client, ["f"]), 415, "upload")
        upload_as_openai = {
            "files": {"file": ("f", Path("f").read_bytes())},
            "data": {"response_format": "srt"},
        }
        reply = client.post("/v1/audio/transcriptions", **upload_as_openai)
        if kind == "audio":
            assert reply.text == f"1\n00:00:00,000 --> 00:00:00,240\n{expected}\n\n"
        else:
            assert reply.json()["error"]["message"] == "No model here reads recordings."
        if kind == "img":
            Image.new("1", (5000, 4000)).save("large", "PNG")
        else:
            soundfile.write("large", [0.0] * 60_000, 1000, format="WAV")
        assert_fails(upload(Path("large").read_bytes()), 413, "the limit is 20")


def test_the_token_guards_every_route_but_health_and_the_page(half_trained, monkeypatch):
    monkeypatch.setenv("ONMTLITE_TOKEN", "sécret")
    with serving(f"-model {half_trained}") as client:
        paths = client.get("/openapi.json", params={"token": "sécret"}).json()["paths"]
        routes = [(method, path.replace("{model_id}", "0")) for path in paths for method in paths[path]]
        routes += [
            ("get", path) for path in ("/", "/docs", "/docs/swagger-ui.css", "/openapi.json", "/nowhere")
        ]
        let_in = {path for method, path in routes if client.request(method, path).status_code != 401}
        assert let_in == {"/", "/health", "/translator/health"}
        assert len(routes) == 20
        assert client.get("/translator/models", params={"token": "secret"}).status_code == 401
        assert (
            client.get("/translator/models", headers={"Authorization": b"Bearer secret"}).status_code == 401
        )
        assert client.get("/translator/health").json() == {"status": "ok"}
    with serving(f"-model {half_trained} -token a+c") as client:
        assert client.get("/metrics", headers={"Authorization": "bearer a+c"}).status_code == 200
        assert [client.get(f"/metrics?token={typed}").status_code for typed in ("a+c", "a%2Bc", "ac")] == [
            200,
            200,
            401,
        ]


def test_metrics_count_by_route_and_status(half_trained):
    with serving(f"-model {half_trained}") as client:
        post(client, ["a", "b", "c"])
        post(client, [])
        client.get("/made/up")
        lines = client.get("/metrics").text.splitlines()
    assert {
        'onmtlite_requests_total{route="/translator/translate",status="200"} 1.0',
        'onmtlite_requests_total{route="/translator/translate",status="400"} 1.0',
        'onmtlite_requests_total{route="other",status="404"} 1.0',
        "onmtlite_batch_lines_sum 3.0",
        "onmtlite_models_loaded 1.0",
        "onmtlite_queue_depth 0.0",
    } <= set(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"models": [\n{"model": "m.pt",}]}', "conf.json:2: not valid JSON"),
        ("[" * 100000, "nested too deeply"),
        ("[]", "conf.json: the file"),
        ('{"models": []}', "conf.json: models"),
        ('{"models": [{"id": 1}]}', "model 1: it names no `model`"),
        ('{"models": [{"model": "a", "model": "b"}]}', "model is given twice"),
        ('{"models": [{"model": "m.pt", "lod": true}]}', "lod: there is no such key"),
        (
            '{"models": [{"model": "a", "id": 1}, {"model": "b", "id": 1}]}',
            "model 2: another model has the id",
        ),
        ('{"models": [{"model": "m.pt", "opt": {"beem_size": 2}}]}', "Did you mean beam_size"),
        ('{"models": [{"model": "m.pt", "preprocess": ["mine.clean"]}]}', "runs no code"),
        (
            '{"models_root": ".", "models": [{"model": "conf.json", "opt": {"min_length": 300}}]}',
            "above -max_length",
        ),
        ('{"models": [{"model": "m.pt"}]}', "no checkpoint ./available_models/m.pt"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_list_of_models_is_refused_at_the_start(text, message):
    Path("conf.json").write_bytes(f"\ufeff{text}".replace("\n", "\r\n").encode())
    assert message in refused("serve -config conf.json")


def test_a_folder_is_named_for_what_it_holds(half_trained):
    run(f"export -model {half_trained} -output exported")
    Path("empty").mkdir()
    assert "CTranslate2" in refused("serve -model exported")
    assert "neither an NLU model nor" in refused("serve -model empty")


def test_a_remote_checkpoint_is_fetched_again_after_unloading(s3, s3_store):
    def answer_of_new_model():
        s3_store.put_file(path := random_checkpoint(), f"{s3}/m.pt")
        write_lines("src", ["a b c"])
        return translate(f"-model {path} -src src -min_length 9 -max_length 9")

    first, left_by_other_tests = answer_of_new_model(), set(storage.scratch_folder().glob("*"))
    with serving(f"-model {s3}/m.pt -min_length 9 -max_length 9") as client:
        second = answer_of_new_model()
        assert texts(post(client, ["a b c"])) == first != second
        client.get("/translator/unload_model/0")
        assert texts(post(client, ["a b c"])) == second
    assert set(storage.scratch_folder().iterdir()) <= left_by_other_tests


def test_a_signed_address_works_and_is_not_shown(half_trained, s3, s3_store):
    s3_store.put_file(half_trained, f"{s3}/m.pt")
    s3_store.pipe(f"{s3}/src.gz", gzip.compress(b"a b c"))
    model, source = (s3_store.sign(f"{s3}/{name}") for name in ("m.pt", "src.gz"))
    expected = translate(f"-model {model} -src {source}")
    assert "?" not in refused(f"translate -model {source} -src {source}")
    write_config({"model": model})
    with serving("-config conf.json") as client:
        assert texts(post(client, ["a b c"])) == expected
        assert client.get("/translator/models").json()[0]["models"] == [model.partition("?")[0]]
