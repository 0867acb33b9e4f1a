"""Tiny transformers folders with random weights, and the tokenizer files that the published models have."""

import atexit
import io
import json
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

import sentencepiece
import torch

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config
from tests.helpers import CPU, read_lines, run, write_lines

ENGLISH = [
    "The quick brown fox jumps over the lazy dog.",
    "Open the file and save it under a new name.",
    "How many people live in this small town?",
    "She said: translate English to German, please!",
    "Delete 12 of the 345 selected nodes (%s).",
    "We were just walking home when it began to rain.",
]
GERMAN = [
    "Der schnelle braune Fuchs springt über den faulen Hund.",
    "Die Datei öffnen und unter einem neuen Namen speichern.",
    "Wie viele Menschen leben in dieser kleinen Stadt?",
    "Sie sagte: bitte ins Deutsche übersetzen!",
    "12 der 345 gewählten Knoten löschen (%s).",
    "Wir gingen gerade zu Fuß heim, als es zu regnen anfing.",
]
LINES = ENGLISH + GERMAN
LANGUAGES = {"mbart-50": ("en_XX", "de_DE"), "m2m100": ("en", "de"), "nllb": ("eng_Latn", "deu_Latn")}

_T5 = {"d_model": 16, "d_kv": 6, "num_heads": 2, "d_ff": 24, "num_layers": 3, "num_decoder_layers": 2}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
_T5 |= {"decoder_start_token_id": 0}
_T5_1_1 = _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_BART = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 3, "max_position_embeddings": 256}
_BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
_BART |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
_MARIAN = _BART | {"activation_function": "swish", "scale_embedding": True}
_MBART = _BART | {"activation_function": "relu", "scale_embedding": True, "decoder_start_token_id": 2}


def _write_json(path, content):
    Path(path).write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def _train_subwords(path, lines, size, **options):
    """Writes a SentencePiece model, and returns its subwords."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=(model := io.BytesIO()),
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(len(processor))]


def _numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


# Each of these writes a tokenizer's files, and returns what the model's config must say of it.


def _t5_tokenizer(folder):
    from transformers import T5Tokenizer

    _train_subwords(folder / "spiece.model", LINES, 120, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = T5Tokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"vocab_size": len(tokenizer) + 4}  # as in T5, the last rows have no token


def _mt5_tokenizer(folder):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    subwords = _train_subwords(folder / "spiece.model", LINES, 120, **ids)
    _write_json(folder / "tokenizer_config.json", {"extra_ids": 0})
    return {"vocab_size": len(subwords) + 4, "tokenizer_class": "T5Tokenizer"}


def _byt5_tokenizer(folder):
    from transformers import ByT5Tokenizer

    ByT5Tokenizer().save_pretrained(folder)
    return {"vocab_size": 384, "tokenizer_class": "ByT5Tokenizer"}


def _bart_tokenizer(folder):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import BartTokenizer

    trained = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trained.train_from_iterator(LINES, vocab_size=310, special_tokens=specials, show_progress=False)
    trained.save_model(str(folder))
    vocab = trained.get_vocab()
    _write_json(folder / "vocab.json", vocab | {"<mask>": len(vocab)})
    BartTokenizer.from_pretrained(folder).save_pretrained(folder)
    return {"vocab_size": len(vocab)}  # as in bart-large-cnn, the mask has no row


def _mbart_tokenizer(folder):
    subwords = _train_subwords(folder / "sentencepiece.bpe.model", LINES, 120)
    _write_json(folder / "tokenizer_config.json", {"language_codes": "ML50"})
    return {"vocab_size": len(subwords) + 54, "tokenizer_class": "MBart50Tokenizer"}


def _marian_tokenizer(folder, is_separate=False):
    source = _train_subwords(folder / "source.spm", ENGLISH, 80)[3:]
    target = _train_subwords(folder / "target.spm", GERMAN, 90)[3:]
    settings = {"source_lang": "en", "target_lang": "de", "separate_vocabs": is_separate}
    _write_json(folder / "tokenizer_config.json", settings)
    tokens = source if is_separate else [">>deu<<", ">>nld<<", *sorted(source + target)]
    vocab = target_vocab = _numbered(["</s>", "<unk>", *tokens, "<pad>"])
    if is_separate:  # one pad id serves both sides
        size = min(len(source), len(target))
        vocab = _numbered(["</s>", "<unk>", *source[:size], "<pad>", *source[size:]])
        target_vocab = _numbered(["</s>", "<unk>", *target[:size], "<pad>", *target[size:]])
        _write_json(folder / "target_vocab.json", target_vocab)
    _write_json(folder / "vocab.json", vocab)
    return {
        "vocab_size": len(vocab),
        "decoder_vocab_size": len(target_vocab),
        "share_encoder_decoder_embeddings": not is_separate,
        "pad_token_id": target_vocab["<pad>"],
        "decoder_start_token_id": target_vocab["<pad>"],
    }


def _m2m100_tokenizer(folder):
    subwords = _train_subwords(folder / "sentencepiece.bpe.model", LINES, 120, model_type="bpe")
    vocab = _numbered(["<s>", "<pad>", "</s>", "<unk>", *sorted(subwords[3:])])
    _write_json(folder / "vocab.json", vocab)
    _write_json(folder / "tokenizer_config.json", {"language_codes": "m2m100"})
    return {"vocab_size": len(vocab) + 100 + 8}  # the languages, and unused rows


def _nllb_tokenizer(folder):
    from tokenizers import SentencePieceBPETokenizer
    from transformers import NllbTokenizer

    trained = SentencePieceBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trained.train_from_iterator(LINES, vocab_size=120, special_tokens=specials, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    languages = ["deu_Latn", "eng_Latn", "fra_Latn", "zho_Hans"]
    vocab = _numbered([*model["vocab"], *languages, "<mask>"])
    merges = list(map(tuple, model["merges"]))
    NllbTokenizer(vocab, merges, extra_special_tokens=languages).save_pretrained(folder)
    return {"vocab_size": len(vocab) + 2, "tokenizer_class": "NllbTokenizer"}


_RECIPES = {
    "t5": ("t5", _T5, _t5_tokenizer),
    "flan-t5": ("t5", _T5_1_1, _t5_tokenizer),
    "mt5": ("mt5", _T5_1_1, _mt5_tokenizer),
    "byt5": ("t5", _T5_1_1, _byt5_tokenizer),
    "bart": ("bart", _BART, _bart_tokenizer),
    "mbart-50": ("mbart", _MBART, _mbart_tokenizer),
    "marian": ("marian", _MARIAN, _marian_tokenizer),
    "marian-separate": ("marian", _MARIAN, lambda folder: _marian_tokenizer(folder, is_separate=True)),
    "m2m100": ("m2m_100", _BART, _m2m100_tokenizer),
    "nllb": ("m2m_100", _BART, _nllb_tokenizer),
}
KINDS = list(_RECIPES)


@cache
def _session_folder():
    folder = Path(tempfile.mkdtemp(prefix="onmtlite-tests."))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def tiny_folder(kind):
    """Shared by all tests, so leave it as it is."""
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    model_type, settings, write_tokenizer = _RECIPES[kind]
    (folder := _session_folder() / kind).mkdir()
    config = AutoConfig.for_model(model_type, **settings, **write_tokenizer(folder))
    with torch.random.fork_rng([]):
        torch.manual_seed(KINDS.index(kind))
        model = AutoModelForSeq2SeqLM.from_config(config)
        if settings.get("tie_word_embeddings") is False:
            model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))
        _randomize(model)
    generation = model.generation_config
    if kind == "bart":
        generation.forced_bos_token_id = config.bos_token_id
    if model_type == "marian":
        generation.bad_words_ids, generation.renormalize_logits = [[config.pad_token_id]], True
    model.save_pretrained(folder)
    if settings.get("tie_word_embeddings") is False:  # as the published files say it
        _change_config(folder, tie_word_embeddings=False, scale_decoder_outputs=None)
    return folder


@cache
def tiny_whisper():
    """Its window is 4 seconds. Shared by all tests, so leave it as it is."""
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    (folder := _session_folder() / "whisper").mkdir()
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(LINES, vocab_size=300, show_progress=False)
    subwords = json.loads(trained.to_str())["model"]
    names = "endoftext startoftranscript en de fr translate transcribe startoflm startofprev nospeech"
    specials = [f"<|{name}|>" for name in (*names.split(), "notimestamps")]
    tokenizer = transformers.WhisperTokenizer(subwords["vocab"], list(map(tuple, subwords["merges"])))
    tokenizer.add_tokens(specials, special_tokens=True)
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(201)])
    extractor = transformers.WhisperFeatureExtractor(feature_size=40, chunk_length=4)
    tokenizer.save_pretrained(folder), extractor.save_pretrained(folder)
    ids = tokenizer.get_vocab()
    end, start, *_, no_timestamps = map(ids.get, specials)
    tokens = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    sizes = {name: size for name, size in _BART.items() if name != "max_position_embeddings"}
    sizes |= {"num_mel_bins": 40, "max_source_positions": 200, "max_target_positions": 64}
    config = transformers.WhisperConfig(vocab_size=len(ids), begin_suppress_tokens=None, **sizes, **tokens)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        _randomize(model := transformers.WhisperForConditionalGeneration(config))
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        max_length=64,
        is_multilingual=True,
        lang_to_id={tag: ids[tag] for tag in specials[2:5]},
        task_to_id={task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
        no_timestamps_token_id=no_timestamps,
        prev_sot_token_id=ids["<|startofprev|>"],
        max_initial_timestamp_index=50,
        suppress_tokens=[ids["("], ids['"'], start, *range(ids["<|translate|>"], no_timestamps)],
        begin_suppress_tokens=[ids["Ġ"], end],
    )
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def _randomize(model):
    """Biases and norms too, so that a mistake in any weight shows, and large enough for outputs to vary."""
    for name, weight in model.named_parameters():
        if model.config.model_type == "marian" and "embed_positions" in name:
            continue
        if "norm" in name and name.endswith("weight"):  # under gains of one sign, a tied model repeats itself
            weight.uniform_(0.7, 1.3).mul_(torch.randn_like(weight).sign())
        elif weight.dim() == 1:
            weight.normal_(0, 0.1)
        else:
            weight.normal_(0, 1.0 if any(part in name for part in ("shared", "embed", "lm_head")) else 0.25)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.3)
    # Marian's is zero. M2M100 gives a pad no position, so like a trained model it must not write one.
    if model.config.model_type in ("marian", "m2m_100"):
        model.get_decoder().embed_tokens.weight[model.config.pad_token_id] = 0


def _change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_bytes()) | changes
    _write_json(folder / "config.json", {name: value for name, value in config.items() if value is not None})


def copy_of(kind, folder, **config_changes):
    """A folder that a test may change. A value of None removes the key."""
    _change_config(Path(shutil.copytree(tiny_folder(kind), folder)), **config_changes)
    return Path(folder)


def reference(folder):
    from transformers import AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()


def reference_tokenizer(folder, kind=None):
    """With the kind's `LANGUAGES`, if it has any."""
    from transformers import AutoTokenizer

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
        languages = dict(zip(("src_lang", "tgt_lang"), LANGUAGES.get(kind, ()), strict=False))
        return AutoTokenizer.from_pretrained(folder, **languages)


def language_flags(kind):
    return "-src_lang {} -tgt_lang {}".format(*LANGUAGES[kind]) if kind in LANGUAGES else ""


@torch.no_grad()
def assert_same_logits(name, theirs, kind=None, pairs=None):
    """Of a checkpoint and a model of transformers, on a padded batch, within 1e-4 of their scale."""
    checkpoint = Checkpoint.open(find_checkpoint(str(name)))
    languages = dict(zip(("src_lang", "tgt_lang"), LANGUAGES.get(kind, ()), strict=False))
    lexicon, model = checkpoint.lexicon.located(Config(languages)), checkpoint.restore_model().eval()
    examples = [
        lexicon.example(lexicon.src.tokens(src), lexicon.tgt.tokens(tgt))
        for src, tgt in pairs or zip(ENGLISH, GERMAN, strict=True)
    ]
    batch = collate(examples, lexicon, CPU)
    ours = model.generator.projection(model.decode(model.encode(batch.src), batch.tgt_in).hidden)
    src, tgt = batch.src.layout, batch.tgt_in.layout
    logits = theirs(
        input_ids=src.pad(batch.src.data),
        attention_mask=src.mask.long(),
        decoder_input_ids=tgt.pad(batch.tgt_in.data),
    ).logits
    expected = tgt.pack(logits)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def translated(name, kind=None, beams=1, flags="", lines=ENGLISH, longest=12):
    write_lines("src", lines)
    search = f"-beam_size {beams} -max_length {longest} {language_flags(kind)} {flags}"
    as_transformers = "-split_sentences false -protect false"
    run(f"translate -model {name} -src src -output out {as_transformers} {search}")
    return read_lines("out")


def generated(folder, kind=None, beams=1, lines=ENGLISH, longest=12, model=None):
    """The same by transformers."""
    tokenizer, settings = reference_tokenizer(folder, kind), {"num_beams": beams, "max_length": longest + 1}
    if kind in LANGUAGES:
        tag = f"__{LANGUAGES[kind][1]}__" if kind == "m2m100" else LANGUAGES[kind][1]
        settings["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(tag)
    ids = (model or reference(folder)).generate(
        **tokenizer(lines, return_tensors="pt", padding=True), **settings
    )
    if kind == "m2m100":  # its tokenizer does not count the languages' tags as special
        ids[torch.isin(ids, torch.tensor(list(tokenizer.lang_token_to_id.values())))] = tokenizer.pad_token_id
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return [text.replace("\r", " ").replace("\n", " ") for text in texts]
