"""Folders for transformers and PEFT, as those libraries load them."""

import errno
import json
import os
import re
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.lexicon import Lexicon
from tests.helpers import TRANSFORMER, refused, run, write_lines
from tests.inference.checkpoints import random_checkpoint
from tests.pretrained_models import (
    ENGLISH,
    GERMAN,
    KINDS,
    LINES,
    assert_same_logits,
    copy_of,
    generated,
    language_flags,
    reference,
    reference_tokenizer,
    tiny_folder,
    translated,
)

FILES = "-train_src en -train_tgt de -valid_src en -valid_tgt de"
BIASES = {"add_qkvbias": True, "add_ffnbias": True, "norm_eps": 1e-5}
POST_NORM = {"norm_placement": "post", "final_norm": False}
LEARNED = {"position_encoding_type": "Learned", "position_shift": 2, "embedding_norm": True}
T5 = {"layer_norm": "rms", "attn_scaling": 1.0, "position_encoding": False, "relative_positions_buckets": 8}


@pytest.fixture(autouse=True)
def _pairs(_own_folder_and_seed):
    write_lines("en", ENGLISH)
    write_lines("de", GERMAN)


def fine_tune(kind, flags="", base=None):
    quick = "-optim adam -learning_rate 0.01 -decay_method none -train_steps 3 -valid_steps 3 -seed 1"
    base = base or tiny_folder(kind)
    run(f"train -train_from {base} {FILES} {language_flags(kind)} {quick} -save_model tuned {flags}")


def subword_checkpoint(flags="-subword bpe -share_vocab", **options):
    run(f"preprocess -train_src en -train_tgt de -subword_vocab_size 110 {flags} -save_data data")
    return random_checkpoint(lexicon=Lexicon.load("data.vocab.pt"), **TRANSFORMER | options)


def card_example(folder, monkeypatch, capsys):
    """What the model card's code prints."""
    code = re.search(r"```python\n(.*)```", Path(folder, "README.md").read_text(), re.DOTALL)[1]
    capsys.readouterr()
    with monkeypatch.context() as inside:
        inside.chdir(folder)
        exec(code.replace("generate(**inputs", "generate(max_length=13, **inputs"), names := {})
    return capsys.readouterr().out, names["model"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_model_has_the_weights_that_were_read(kind):
    run(f"export -model {tiny_folder(kind)} -format transformers -output out.hf")
    exported, original = reference("out.hf"), reference(tiny_folder(kind))
    torch.testing.assert_close(exported.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert_same_logits("out.hf", original, kind)
    assert_same_logits(tiny_folder(kind), exported, kind)


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("byt5", "mt5")]
)  # they are as FLAN-T5
def test_after_fine_tuning_transformers_gives_the_same_output(kind):
    write_lines("de", [*GERMAN[:-1], "Ärger {x} in Österreich"])  # most of the tokenizers lack these letters
    fine_tune(kind)
    run("export -model tuned -format transformers -output tuned.hf")
    assert_same_logits("tuned", reference("tuned.hf"), kind)
    assert translated("tuned", beams=3) == generated("tuned.hf", kind, 3) == translated("tuned.hf", beams=3)


@pytest.mark.parametrize("kind", ["bart", "marian"])
def test_an_untied_output_layer_stays_untied(kind):
    copy_of(kind, "model", tie_word_embeddings=False)
    model = reference(tiny_folder(kind))
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    os.remove("model/model.safetensors")
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    run("export -model model -format transformers -output out.hf")
    assert_same_logits("model", model)
    assert_same_logits("model", reference("out.hf"))


def test_the_model_card_says_what_it_is_and_its_example_runs(monkeypatch, capsys):
    (copy_of("t5", "base") / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    fine_tune("t5", """-src_prefix 'say "<b>|":'""", "base")
    run("export -model tuned -format transformers -output tuned.hf")
    card = Path("tuned.hf/README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["license"] == "apache-2.0"
    rows = dict(re.findall(r"^\| (.*) \| (.*) \|$", card, re.MULTILINE))
    assert (rows["Base model"], rows["Training examples"], rows["Training steps"]) == ("base", "6", "3")
    assert any(name.startswith("Validation") and "examples" not in name for name in rows)
    assert "<b>" not in rows["Source prefix"] and os.getcwd() not in card
    printed, _ = card_example("tuned.hf", monkeypatch, capsys)
    assert printed == f"{translated('tuned', lines=['Your text.'])}\n"


def test_bfloat16_halves_the_weights_and_int8_is_refused():
    command = f"export -model {tiny_folder('t5')} -format transformers -output out.hf -quantization"
    assert "no -quantization int8" in refused(f"{command} int8")
    run(f"{command} bfloat16")
    assert {weight.dtype for weight in load_file("out.hf/model.safetensors").values()} == {torch.bfloat16}
    assert_same_logits("out.hf", reference("out.hf"))


def test_a_full_disk_leaves_no_folder(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("onmtlite.checkpoint.huggingface.writing.save_file", fail)
    assert "No space left" in refused(f"export -model {tiny_folder('t5')} -format transformers -output out")
    assert sorted(os.listdir()) == ["de", "en"]


@pytest.mark.parametrize("kind", ["t5", "bart", "marian"])
def test_a_ctranslate2_folder_works_with_its_own_tokenizer(kind):
    run(f"export -model {tiny_folder(kind)} -output ct2")
    ours, theirs = Checkpoint.open(str(tiny_folder(kind))).lexicon.src, reference_tokenizer("ct2")
    assert theirs.convert_ids_to_tokens(theirs.encode(ENGLISH[0])) == ours.tokens(ENGLISH[0])


@pytest.mark.parametrize("command", ["translate -src en -model", "serve -model", "inspect"])
def test_a_ctranslate2_folder_is_named_as_one(command):
    run(f"export -model {tiny_folder('t5')} -output ct2")
    assert "is a CTranslate2 folder" in refused(f"{command} ct2")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", T5 | {"generator_bias": False, "share_decoder_embeddings": True, "output_scale": 12**-0.5}),
        ("t5", T5 | {"generator_bias": False, "pos_ffn_activation_fn": "silu"}),
        ("bart", BIASES | POST_NORM | LEARNED | {"share_decoder_embeddings": True}),
        ("mbart", BIASES | LEARNED | {"lambda_ctc": 0.5}),
        ("marian", BIASES | POST_NORM | {"position_encoding_type": "SinusoidalMarian"}),
    ],
)
def test_a_model_from_scratch_exports_to_the_family_with_its_arithmetic(family, options):
    path = subword_checkpoint(share_embeddings=True, **options)
    run(f"export -model {path} -format transformers -output out.hf")
    theirs = reference("out.hf")
    assert theirs.config.model_type == family
    assert_same_logits(path, theirs)


@pytest.mark.parametrize("flags", ["", "-subword unigram -lower"])
def test_the_portable_preset_reaches_transformers(flags):
    write_lines("de", [*GERMAN, "10\xa0km"])
    write_lines("en", [*ENGLISH, "10 km"])
    small = "-layers 1 -hidden_size 16 -transformer_ff 16 -subword_vocab_size 150 -model_dtype fp32"
    short = "-train_steps 60 -warmup_steps 5 -seed 1"
    run(f"train -preset portable {FILES} {small} {short} -save_model mine {flags}")
    run("export -model mine -format transformers -output mine.hf")
    assert_same_logits("mine", reference("mine.hf"))
    side, theirs = Lexicon.load("mine_step_60.pt").src, reference_tokenizer("mine.hf")
    for line in [*LINES, "  The\tlazy \u2009 fox 10\xa0km ", "Die Tu\u0308r", "a 中文 b"]:
        assert theirs(line).input_ids == side.encode(line)
    assert theirs.decode(side.encode("a 中文 b")) == "a 中文 b"  # spelt in bytes
    # An untrained model would write stray bytes, which the two libraries decode differently.
    # And only ours drops spaces at the end of a line.
    assert [line.rstrip(" ") for line in generated("mine.hf")] == translated("mine")


@pytest.mark.parametrize(
    ("flags", "options", "named"),
    [
        (
            "-subword bpe -share_vocab",
            {"decoder_type": "rnn", "copy_attn": True},
            "-decoder_type rnn, -copy_attn",
        ),
        ("-share_vocab", {}, "without SentencePiece"),
        ("-subword bpe", {}, "two vocabularies"),
        ("-subword bpe -share_vocab", BIASES | LEARNED, "mbart, needs -share_embeddings."),
        (
            "-subword bpe -share_vocab",
            T5 | {"relative_positions_buckets": 0},
            "-relative_positions_buckets 32",
        ),
        ("-subword bpe -share_vocab", T5 | {"max_relative_positions": -1}, "-max_relative_positions 0"),
    ],
)
def test_any_other_model_is_told_what_it_would_need(flags, options, named):
    assert named in refused(
        f"export -model {subword_checkpoint(flags, **options)} -format transformers -output o"
    )


@pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")
@pytest.mark.parametrize(
    ("kind", "layers", "line"),
    [
        ("t5", "key output", GERMAN[0]),
        ("flan-t5", "query key value output gate widen narrow", "ÄÖÜ {é} [ñ]"),  # more than its spare rows
        ("marian", "value", "Ärger"),
    ],
)
def test_lora_exports_as_an_adapter_and_merged(kind, layers, line, monkeypatch, capsys):
    write_lines("de", [line] * len(ENGLISH))
    fine_tune(kind, f"-lora_rank 2 -lora_layers {layers}")
    run("export -model tuned -format peft -output adapter")
    run("export -model tuned -format transformers -output merged")
    _, adapted = card_example("adapter", monkeypatch, capsys)
    for ours, theirs in (("tuned", adapted), ("adapter", adapted), ("tuned", reference("merged"))):
        assert_same_logits(ours, theirs.eval())
    assert translated("tuned", flags="-engine ctranslate2") == translated("adapter")


def test_peft_needs_adapters_on_the_unchanged_base():
    fine_tune("t5")
    assert "-lora_rank" in refused("export -model tuned -format peft -output adapter")
    fine_tune("t5", "-lora_rank 2 -reset_optim all -save_model again", "tuned_step_3.pt")
    assert "more than its adapters" in refused("export -model again -format peft -output adapter")


def saved_adapter(kind, **settings):
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="SEQ_2_SEQ_LM", r=3, lora_alpha=5, **settings)
    model = get_peft_model(reference(tiny_folder(kind)), config).eval()
    with torch.no_grad():
        for weight in (each for each in model.parameters() if each.requires_grad):
            weight.add_(torch.randn_like(weight) / 5)
    model.save_pretrained("adapter")
    return model


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")  # transformers 5 says so of every T5
@pytest.mark.parametrize(
    ("kind", "settings", "rank"),
    [
        ("t5", {}, 3),
        ("bart", {"use_rslora": True, "bias": "lora_only"}, 3),
        ("flan-t5", {"target_modules": ["wi_1", "o", "k"], "modules_to_save": ["lm_head"]}, 3),
        ("t5", {"use_dora": True}, 0),
        ("bart", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 9}}, 0),
        ("bart", {"target_modules": r".*decoder.*fc1"}, 0),
    ],
)
def test_an_adapter_of_peft_is_read_and_merged_if_ours_cannot_express_it(kind, settings, rank):
    theirs = saved_adapter(kind, **settings)
    assert_same_logits("adapter", theirs)
    assert Checkpoint.open("adapter").model_options["lora_rank"] == rank


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"peft_type": "IA3"}, "peft_type IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"r": 0}, "r: "),
        ({"base_model_name_or_path": "/no/such/folder"}, "base_model_name_or_path"),
    ],
)
def test_another_kind_of_adapter_is_refused_by_name(changes, named):
    saved_adapter("t5")
    config = Path("adapter/adapter_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert named in refused("inspect adapter")
