"""Adapting a trained or pretrained model: the preset, new tokens, LoRA, blending and restarts."""

import json
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import onmtlite
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.models.lora import merge_adapters
from onmtlite.training.validation import Validator
from tests.helpers import read_lines, refused, run, write_lines
from tests.pretrained_models import ENGLISH, GERMAN, copy_of, language_flags, tiny_folder
from tests.processes import Script

WORDS = "src_embeddings.words.weight"
NEW = "☃"


def tuning(kind, flags="", new=NEW):
    write_lines("en", [*ENGLISH, f"a {new}"])
    write_lines("de", [*GERMAN, f"ein {new}"])
    files = "-train_src en -train_tgt de -valid_src en -valid_tgt de"
    return f"train -train_from {tiny_folder(kind)} {files} {language_flags(kind)} -seed 1 {flags}"


def rows(checkpoint):
    return dict(zip(checkpoint.lexicon.src.vocab.tokens, checkpoint.tensors("model.")[WORDS], strict=True))


@pytest.mark.parametrize(("kind", "rate"), [("t5", 0.003), ("bart", 0.001), ("nllb", 0.001)])
def test_a_pretrained_model_is_fine_tuned_by_default_at_its_familys_rate(kind, rate):
    log = run(tuning(kind, "-train_steps 5 -save_model tuned"))
    assert "no effect" not in log
    tuned = Checkpoint.open("tuned_step_5.pt")
    assert tuned.training["optimizer"]["learning_rate"] == rate
    assert tuned.pretrained == Checkpoint.open(str(tiny_folder(kind))).pretrained
    assert tuned.training["data_sizes"] == {"train": len(ENGLISH) + 1, "valid": len(ENGLISH) + 1}
    assert tuned.training["scores"]["ppl"] < tuned.training["history"][0]["ppl"]


def test_dropout_starts_after_the_first_epochs_unless_it_is_given():
    def losses(flags):
        log = run(tuning("t5", f"-batch_size 9999 -train_steps 4 -report_every 1 -keep_checkpoint 0 {flags}"))
        return re.findall(r"; ppl: +(\S+);", log)

    late, never = losses(""), losses("-dropout 0 -attention_dropout 0")
    assert [ours == plain for ours, plain in zip(late, never, strict=True)] == [True, True, True, False]
    assert losses("-dropout 0.1")[0] != never[0]


@pytest.mark.parametrize("flag", ["-dropout 0.5", "-attention_dropout 0.5", "-objective consistency"])
def test_dropout_that_is_asked_for_starts_at_once_in_a_second_fine_tuning_too(flag):
    run(tuning("t5", "-train_steps 1 -save_model first"))
    run(tuning("t5", f"-train_from first -preset finetune -train_steps 1 {flag}"))
    assert Checkpoint.open("model_step_1.pt").training["options"]["dropout_after_epochs"] == 0


def test_a_given_rate_is_absolute_unless_the_relative_optimizer_is_named():
    for name, flag in (("adam", ""), ("relative_adam", "-optim relative_adam")):
        run(tuning("t5", f"-train_steps 1 -learning_rate 5e-5 -save_model {name} {flag}"))
        assert Checkpoint.open(f"{name}_step_1.pt").training["optimizer"]["optim"] == name
    assert "needs a -learning_rate" in refused(tuning("t5", "-optim adam"))


def test_a_vocabulary_is_cut_only_once():
    assert "no effect" not in run(tuning("nllb", "-train_steps 1 -trim_vocab -save_model cut"))
    assert "already cut" in run(tuning("nllb", "-train_from cut -preset finetune -train_steps 1 -trim_vocab"))


def test_the_model_card_outlives_releasing_and_blending():
    run(tuning("t5", "-train_steps 1"))
    run("release_model -model model -save_dtype bf16 -output small.pt")
    run("export -model small.pt -format transformers -output small")
    for first in ("small", "small.pt"):
        run(f"average_models -models {first} {tiny_folder('t5')} -output blend.pt")
    run("export -model blend.pt -format transformers -output blend")
    small, blend = (Path(name, "README.md").read_text() for name in ("small", "blend"))
    assert f"| Training examples | {len(ENGLISH) + 1} |" in small and "Validation ppl" in small
    assert "Training examples" in blend and "Validation ppl" not in blend


def test_a_name_on_the_hub_without_its_scheme_is_told_of_it():
    write_lines("en", ENGLISH)
    assert "give hf://org/name" in refused("translate -model org/name -src en")


@pytest.mark.parametrize(
    ("words", "flags", "size"),
    [(3, "", 512), (3, "-batch_type sents", 16), (100, "", 1024), (100, "-batch_size 300", 300)],
)
def test_the_batch_grows_to_hold_several_long_examples(words, flags, size):
    train = tuning("t5", f"-train_steps 1 -resume {flags}")
    write_lines("en", [" ".join("a" * words)] * (len(GERMAN) + 1))  # two tokens a word
    assert ("counts tokens here" in run(train)) == (size == 300)
    assert Checkpoint.open("model_step_1.pt").training["options"]["batch_size"] == size
    assert "override -preset" not in run(f"{train} -train_steps 2")


def test_the_prefix_stands_for_the_best_checkpoint(monkeypatch):
    perplexities = iter([9, 3, 5, 6, 7])
    monkeypatch.setattr(Validator, "scores", lambda *_: {"ppl": next(perplexities)})
    tuning("t5")
    files = {"train_src": "en", "train_tgt": "de", "valid_src": "en", "valid_tgt": "de"}
    assert onmtlite.train(train_from=tiny_folder("t5"), train_steps=5, **files) == "model_step_2.pt"
    assert sorted(map(str, Path().glob("model_step*"))) == ["model_step_2.pt", "model_step_5.pt"]
    assert "Using model_step_2.pt" in run("translate -model model -src en -max_length 2")


@pytest.mark.parametrize(("kind", "flags"), [("t5", ""), ("marian", ""), ("nllb", "-trim_vocab")])
def test_every_kept_token_keeps_its_row_and_new_characters_get_one(kind, flags):
    run(tuning(kind, f"-train_steps 1 -learning_rate 1e-20 {flags}"))
    before, after = rows(Checkpoint.open(str(tiny_folder(kind)))), rows(Checkpoint.open("model_step_1.pt"))
    assert NEW in after.keys() - before.keys()
    assert bool(flags) <= (len(after) < len(before))
    for token in before.keys() & after.keys():
        assert_close(after[token], before[token])


def test_lora_trains_only_adapters_and_new_rows_and_keeps_state_for_nothing_else():
    run(
        tuning(
            "t5", "-train_steps 3 -lora_rank 2 -weight_decay 0.1 -save_checkpoint_steps 1 -keep_checkpoint -1"
        )
    )
    base, first, tuned = map(Checkpoint.open, (str(tiny_folder("t5")), "model_step_1.pt", "model_step_3.pt"))
    moved = {
        name
        for name, weight in tuned.tensors("model.").items()
        if not torch.equal(weight, first.tensors("model.")[name])
    }
    assert {name for name in moved if ".adapters." not in name} == {WORDS}
    assert any(".adapters." in name for name in moved)
    added = tuned.training["added_tokens"]["src"]
    assert not torch.equal(rows(tuned)[NEW], rows(first)[NEW])
    before = rows(base)
    assert all(torch.equal(row, before[token]) for token, row in rows(tuned).items() if token not in added)
    state = {
        name: own for name, own in tuned.tensors("training.moments.").items() if ".adapters." not in name
    }
    assert {len(own) for own in state.values() if own.dim()} == {len(added)}


def test_frozen_weights_have_no_optimizer_state_average_or_second_copy(toy, half_trained):
    frozen = "-freeze_encoder -average_decay 0.1 -train_steps 2"
    run(f"train -data {toy}/data -train_from {half_trained} -preset finetune {frozen}")
    stored = Checkpoint.open("model_step_2.pt").tensors("training.")
    assert any(name.startswith("unaveraged.decoder.") for name in stored)
    assert not [name for name in stored if ".encoder." in name]


@pytest.mark.parametrize("flags", ["", "-lora_rank 2 -lora_dropout 0.1 -average_decay 0.1", "-trim_vocab"])
def test_the_same_command_finishes_an_interrupted_run_exactly(flags):
    train = tuning("t5", f"-train_steps 5 -batch_size 100 -keep_checkpoint -1 -resume {flags}")
    run(train)
    whole = {name: own.clone() for name, own in Checkpoint.open("model_step_5.pt").tensors("").items()}
    for step in (3, 4, 5):
        Path(f"model_step_{step}.pt").unlink()
    log = run(train)
    assert "Loading checkpoint from model_step_2.pt" in log
    assert not re.search("no effect|override -preset|run down|afresh", log)
    assert_close(Checkpoint.open("model_step_5.pt").tensors(""), whole, rtol=0, atol=0)


def test_two_processes_fine_tune_as_one_does():
    train = tuning(
        "t5", "-train_steps 2 -batch_size 100 -lora_rank 2 -dropout 0 -attention_dropout 0 -optim sgd"
    )
    run(f"{train} -accum_count 2 -save_model one")
    Script(f"{train.replace('train', 'train.py', 1)} -world_size 2 -save_model two").finish()
    assert_close(*(Checkpoint.open(f"{name}_step_2.pt").tensors("model.") for name in ("one", "two")))


@pytest.mark.parametrize(("kind", "flags"), [("marian", ""), ("t5", "-lora_rank 2")])
def test_blending_with_the_base_mixes_each_tokens_own_rows(kind, flags):
    run(tuning(kind, f"-train_steps 2 -learning_rate 0.1 -valid_count 1 -save_model tuned {flags}"))
    run(f"average_models -models tuned {tiny_folder(kind)} -weights 3 1 -output blend.pt")
    base, tuned, blend = map(Checkpoint.open, (str(tiny_folder(kind)), "tuned_step_2.pt", "blend.pt"))
    before, after = rows(base), rows(tuned)
    for token, row in rows(blend).items():
        assert_close(row, 0.75 * after[token] + 0.25 * before.get(token, after[token]))
    models = [own.restore_model() for own in (base, tuned, blend)]
    merge_adapters(models[1])
    old, new, mixed = (model.decoder.state_dict() for model in models)
    assert_close(mixed, {name: 0.75 * new[name] + 0.25 * old[name] for name in old})


def test_embeddings_may_have_shares_of_their_own():
    run(tuning("t5", "-train_steps 2", new="a"))
    run(f"average_models -models model {tiny_folder('t5')} -weights 3 1 -embedding_weights 1 3 -output x.pt")
    names = ("model_step_2.pt", str(tiny_folder("t5")), "x.pt")
    tuned, base, blend = (Checkpoint.open(name).tensors("model.") for name in names)
    for name, weight in blend.items():
        assert_close(weight, base[name].lerp(tuned[name], 0.25 if name == WORDS else 0.75))


def test_unrelated_models_are_not_blended(half_trained):
    assert "differ" in refused(
        f"average_models -models {half_trained} {tiny_folder('t5')} -weights 1 1 -output x.pt"
    )


def test_models_of_one_family_are_blended_only_if_they_have_the_same_subwords():
    for name, new in (("a", NEW), ("b", "ß")):
        run(tuning("marian", f"-train_steps 1 -trim_vocab -save_model {name}", new))
    copy_of("marian", "moved")
    for models in ("a b", "a moved", "moved a"):
        run(f"average_models -models {models} -output x.pt")
    other = copy_of("marian", "other")
    (other / "vocab.json").write_text(
        json.dumps(json.loads((other / "vocab.json").read_text("utf-8")), ensure_ascii=False), "utf-8"
    )
    for name in ("source.spm", "target.spm", "vocab.json"):
        (other / name).write_bytes((other / name).read_bytes().replace("▁d".encode(), "▁#".encode()))
    assert "differ on the src side" in refused("average_models -models moved other -output x.pt")


def test_a_bf16_checkpoint_is_half_the_size_and_translates_and_trains(toy, half_trained):
    run(f"release_model -model {half_trained} -save_dtype bf16 -output half.pt")
    assert {own.dtype for own in Checkpoint.open("half.pt").tensors("model.").values()} == {torch.bfloat16}
    for model in ("half.pt", half_trained):
        run(f"translate -model {model} -src {toy}/test.src -output {Path(model).stem}.txt")
    pairs = zip(read_lines("half.txt"), read_lines(f"{half_trained.stem}.txt"), strict=True)
    assert sum(ours == theirs for ours, theirs in pairs) >= 36
    run(f"train -data {toy}/data -train_from half.pt -preset finetune -train_steps 1")
    assert {own.dtype for own in Checkpoint.open("model_step_1.pt").tensors("model.").values()} == {
        torch.float32
    }


@pytest.mark.parametrize("flags", ["-preset finetune", "-preset finetune -train_from auto", "-lora_rank 2"])
def test_fine_tuning_needs_a_model(toy, flags):
    assert "-train_from" in refused(f"train -data {toy}/data {flags}")


def test_a_finished_schedule_or_a_lost_optimizer_is_warned_of_with_the_command_that_fine_tunes(
    toy, half_trained
):
    train, remedy = (
        f"train -data {toy}/data -train_from {half_trained}",
        f"-train_from {half_trained} -preset finetune",
    )
    stretched = run(f"{train} -train_steps 61 -save_model more")
    assert "Optimizer: muon with -learning_rate 0.02 and the linear schedule" in stretched
    assert "the rate is 2% of its peak" in stretched
    reset = run(f"{train} -reset_optim all -train_steps 1 -save_model reset")
    assert "optimizer, muon, with the default: sgd at rate 1" in reset
    assert remedy in stretched and remedy in reset
    tuned = run(f"{train} -preset finetune -train_steps 1")
    assert "Optimizer: adam with -learning_rate 0.001 and the wsd schedule" in tuned
    assert "WARNING" not in tuned


def test_save_config_shows_what_the_checkpoint_and_the_preset_set(toy, half_trained):
    run(f"train -data {toy}/data -train_from {half_trained} -preset finetune -save_config c.yaml")
    from_preset, from_checkpoint = reversed(Path("c.yaml").read_text().split("From -preset finetune"))
    assert "learning_rate: 0.001" in from_preset
    assert "enc_hid_size: 32" in from_checkpoint.partition("From the checkpoint")[2]
