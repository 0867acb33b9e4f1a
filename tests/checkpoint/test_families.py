"""Each pretrained family against transformers, on tiny models with random weights."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.errors import UserError
from tests.helpers import refused, run, write_lines
from tests.pretrained_models import (
    ENGLISH,
    KINDS,
    assert_same_logits,
    copy_of,
    generated,
    language_flags,
    reference,
    tiny_folder,
    translated,
)


@pytest.mark.parametrize("kind", KINDS)
def test_logits_are_those_of_transformers(kind):
    assert_same_logits(tiny_folder(kind), reference(tiny_folder(kind)), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_and_beam_output_are_those_of_transformers(kind):
    folder = tiny_folder(kind)
    for beams in (1, 3):
        assert translated(folder, kind, beams) == generated(folder, kind, beams)


@pytest.mark.parametrize("kind", KINDS)
def test_ctranslate2_gives_the_native_output(kind):
    folder = tiny_folder(kind)
    assert translated(folder, kind, flags="-engine ctranslate2") == translated(folder, kind)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("t5", {"feed_forward_proj": "gelu", "dense_act_fn": "gelu", "layer_norm_epsilon": 0.01}),
        ("t5", {"scale_decoder_outputs": False}),
        ("bart", {"scale_embedding": True, "activation_function": "gelu_new"}),
        ("marian", {"scale_embedding": False, "activation_function": "relu"}),
    ],
)
def test_config_values_reach_the_arithmetic(kind, changes):
    folder = copy_of(kind, "model", **changes)
    assert_same_logits(folder, reference(folder), kind)


def store_in_shards(folder, weights):
    reference(tiny_folder("bart")).save_pretrained(folder, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 2


def store_as_bin(folder, weights):
    torch.save(reference(tiny_folder("bart")).state_dict(), folder / "pytorch_model.bin")


def store_under_another_alias(folder, weights):
    weights["model.decoder.embed_tokens.weight"] = weights.pop("model.shared.weight")
    save_file(
        {name.removeprefix("model."): each for name, each in weights.items()}, folder / "model.safetensors"
    )


@pytest.mark.parametrize("store", [store_in_shards, store_as_bin, store_under_another_alias])
def test_every_way_to_store_weights_is_read(store):
    folder = copy_of("bart", "model")
    (folder / "model.safetensors").unlink()
    store(folder, load_file(tiny_folder("bart") / "model.safetensors"))
    assert_same_logits(folder, reference(tiny_folder("bart")), "bart")
    assert Checkpoint.open("model").model_options["share_decoder_embeddings"]


class MakesAFile:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_bin_file_runs_no_code():
    (copy_of("t5", "model") / "model.safetensors").unlink()
    torch.save({"shared.weight": MakesAFile()}, "model/pytorch_model.bin")
    assert "nothing in it was run" in refused("inspect model")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("t5", {"model_type": "umt5"}, "model_type umt5"),
        ("t5", {"feed_forward_proj": "gated-mish"}, "feed_forward_proj gated-mish"),
        ("t5", {"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ("t5", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("t5", {"num_layers": 4}, "lacks the weight encoder.block.3"),
        ("t5", {"num_layers": 2}, "no place, such as encoder.block.2"),
        ("t5", {"num_heads": "two"}, "num_heads two"),
        ("t5", {"d_ff": 25}, "does not fit"),
        ("bart", {"activation_function": "mish"}, "activation_function mish"),
        ("bart", {"decoder_ffn_dim": 32}, "decoder_ffn_dim 32 together with encoder_ffn_dim 24"),
        ("m2m100", {"pad_token_id": 0}, "pad_token_id 0"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(kind, changes, named):
    copy_of(kind, "model", **changes)
    with pytest.raises(UserError, match=named):
        Checkpoint.open("model").restore_model()


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "cut short or damaged"),
        ("config.json", b"{", "not valid JSON"),
    ],
)
def test_a_missing_or_damaged_file_is_named(file, content, named):
    (path := copy_of("t5", "model") / file).unlink()
    if content:
        path.write_bytes(content)
    write_lines("src", ENGLISH)
    assert named in refused("translate -model model -src src")


def test_import_gives_one_file_that_remembers_the_languages(capsys):
    folder = tiny_folder("nllb")
    run(f"import -model {folder} -output nllb.pt {language_flags('nllb')}")
    assert translated("nllb.pt") == translated(folder, "nllb")
    reports = []
    for model in (folder, "nllb.pt"):
        run(f"inspect {model} -format json")
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[1]["prompt"] == {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}
    for report in reports:
        assert report["base_model"]["family"] == "m2m_100"
        assert report["parameters"]["total"] == reference(folder).num_parameters()


def test_the_licence_comes_from_the_model_card():
    (copy_of("t5", "model") / "README.md").write_bytes(
        b"\xef\xbb\xbf---\r\nlanguage: en\r\nlicense: mit\r\n---\r\n"
    )
    assert Checkpoint.open("model").pretrained["license"] == "mit"
