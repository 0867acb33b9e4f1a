import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onmtlite.api.arguments import COMMANDS
from onmtlite.cli.command import Command, schema_of
from onmtlite.errors import UserError
from onmtlite.options import Options, legacy
from onmtlite.options.schema import Schema
from tests.helpers import refused, run

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def parse(arguments, config=None, command="train"):
    if config is not None:
        Path("c.yaml").write_bytes(config.encode())
        arguments += " -config c.yaml"
    return Command(command, shlex.split(arguments)).resolve().given


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-batch_size 8", {"batch_size": 8}),
        ("--batch_size 8", {"batch_size": 8}),
        ("-batch_size=8", {"batch_size": 8}),
        ("--batch-size 4 -batch_size 8", {"batch_size": 8}),
        ("-seed -1 -learning_rate 1e-3", {"seed": -1, "learning_rate": 0.001}),
        ("-gpu_ranks 0 1 -bridge", {"gpu_ranks": [0, 1], "bridge": True}),
        (
            "-input_feed 0 -rnn_type gru -optim Adam",
            {"input_feed": False, "rnn_type": "GRU", "optim": "adam"},
        ),
        ("-rnn_size 512 -start_decay_step 9", {"hidden_size": 512, "start_decay_steps": 9}),
        ("-optim fusedadam -decay_method ''", {"optim": "adam", "decay_method": "none"}),
        ("-transforms none", {"transforms": []}),
        ("-max_generator_batches 2 -rotary_theta 10000.0 -num_experts 0.0", {}),
    ],
)
def test_flags(arguments, expected):
    assert parse(arguments) == expected


def test_old_keys_give_way_to_new_ones_and_to_their_own_command():
    assert parse("", "hidden_size: 16\nrnn_size: 32\ntgt_prefix: true") == {"hidden_size": 16}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("learning_rate: 1e-3", {"learning_rate": 0.001}),
        (
            "bridge: 'true'\ntensorboard: 'false'\ninput_feed: 0",
            {"bridge": True, "tensorboard": False, "input_feed": False},
        ),
        ("dropout: [0.1]\ngpu_ranks: 0\nw_bit: 4", {"dropout": 0.1, "gpu_ranks": [0]}),
        (
            "\ufeffsave_model: 2024\r\n\r\nRNN-size: 8\r\ntrain_from:\r\n",
            {"save_model": "2024", "hidden_size": 8},
        ),
        ("# nothing\n", {}),
        ("n_best: 2\nbeam_size: 2\nseed: 3", {"seed": 3}),
        ("batch_size: 1\ntrain: {batch_size: 2}\ntranslate: {batch_size: 3}", {"batch_size": 2}),
    ],
)
def test_config_files(config, expected):
    assert parse("", config) == expected


def test_a_flag_beats_the_file_under_either_name():
    assert parse("-rnn_size 4 -bridge false", "hidden_size: 8\nbridge: true") == {
        "hidden_size": 4,
        "bridge": False,
    }


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ("-learning_rat 1", None, "no option learning_rat. Did you mean learning_rate?"),
        ("-warm 1", None, "no option warm."),
        ("-beam_size 1", None, "It belongs to translate and serve."),
        ("-dropout 1.5", None, "-dropout 1.5: input should be less than 1."),
        ("-learning_rate nan", None, "greater than 0"),
        ("-gpuid 0", None, "-gpu_ranks 0"),
        ("-w_bit 8", None, "out of scope"),
        ("-save_config c.yaml", "seed: 1", "name another file"),
        ("-batch_size", None, "give exactly one value"),
        ("-batch_type words", None, "'sents' or 'tokens'"),
        ("-epochs 3", None, "use -train_steps"),
        ("-brnn", None, "use -encoder_type brnn"),
        ("c.yaml", None, "Expected a flag"),
        ("", "seed: 1\nhiden_size: 8", "c.yaml:2: train has no option hiden_size. Did you mean hidden_size?"),
        ("", "train:\n  beam_size: 8", "c.yaml:2: train has no option beam_size."),
        ("", "\nlayers: two", "c.yaml:2: layers two: input should be a valid integer"),
        ("", "seed: 1\nseed: 2", "c.yaml:2: seed was already set to another value at c.yaml:1."),
        ("", "seed: 1\n\tlayers: 2", "c.yaml:2: not valid YAML"),
        ("", "- seed", "c.yaml:1: a config must be lines of the form"),
        ("", "data: {c: {path_tgt: a}}", "c.yaml:1: the corpus c has no path_src"),
        ("", "seed: !!python/object/apply:os.getpid []", "c.yaml:1: the YAML tag"),
        pytest.param("", "seed: " + "[" * 60 + "]" * 60, "nested more than 50", id="deep"),
        pytest.param("", "seed: " + "[" * 5000, "nest", id="deeper than libyaml allows"),
    ],
)
def test_mistakes_are_named_with_their_place(arguments, config, message):
    with pytest.raises(UserError) as error:
        parse(arguments, config)
    assert message in str(error.value)


@in_one_folder
@given(
    st.lists(st.sampled_from([*"[]{}:-,'\"&*!?#| \n\t", "seed", "train", "a", "1", ": ", "<<"])).map("".join)
)
def test_any_config_parses_or_raises_our_error(config):
    try:
        assert set(parse("", config)) <= {"seed"}
    except UserError as error:
        assert str(error).startswith("c.yaml")


@in_one_folder
@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1))
def test_a_saved_config_reads_back(text):
    flags = f"-save_model={shlex.quote(text)} -rnn_size 8 -bridge -learning_rate 1e-5 -valid_metrics bleu ter"
    run(f"train {flags} -save_config saved.yaml")
    assert parse("-config saved.yaml") == parse(flags)
    assert yaml.safe_load(Path("saved.yaml").read_bytes())["hidden_size"] == 8


def test_options_without_effect_are_reported(toy):
    idle = "-heads 2 -adam_beta2 0.9 -queue_size 4"
    log = run(f"train -data {toy}/data -train_steps 1 -rnn_size 4 {idle} -log_file log")
    assert "these have no effect: -heads, -adam_beta2." in log
    assert "-queue_size has no effect here" in Path("log").read_text()


@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        ("-layers 1 -enc_layers 3 -dec_layers 1", "-enc_layers"),
        ("-word_vec_size 4 -src_word_vec_size 8", "-src_word_vec_size"),
        ("-tensorboard_log_dir d -average_every 2", "-tensorboard_log_dir, -average_every"),
        ("-reset_optim all -param_init 0.2 -param_init_glorot", "-reset_optim, -param_init"),
        ("-feat_merge sum", "-feat_merge"),
        ("-decoder_type cnn -copy_attn -reuse_copy_attn -global_attention mlp", "-global_attention"),
        ("-single_pass -batch_size 2000", "-train_steps"),
    ],
)
def test_options_that_others_override_are_reported(toy, flags, idle):
    assert f"no effect: {idle}." in run(f"train -data {toy}/data -train_steps 1 -rnn_size 4 {flags}")


def test_missing_options_are_listed():
    assert "Missing -model, -src." in refused("translate")
    assert "-train_src" in refused("preprocess -save_data d")


def test_two_components_cannot_declare_the_same_key():
    class First(Options):
        size: int = 1

    class Second(Options):
        size: int = 2

    with pytest.raises(UserError, match="declare the option size"):
        Schema.of([First, Second])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_every_option_and_none_is_also_refused(command, capsys):
    run(f"{command} -h")
    shown = capsys.readouterr().out
    for name, option in schema_of(command).items():
        assert f"\n  -{name} " in shown
        assert option.field.description
        assert name not in legacy.REFUSED or name == "world_size"  # which only translate refuses
