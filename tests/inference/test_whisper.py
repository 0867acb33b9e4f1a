"""A tiny random Whisper against transformers: clips, long recordings, fine-tuning, export and the server."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt
import torch

from onmtlite import Translator
from onmtlite.batch import Images
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate
from onmtlite.data.whisper_tokens import WhisperIds, with_timestamps
from onmtlite.inference import scorer
from onmtlite.inference.silence import is_silent, silent_start
from onmtlite.inference.transcriber import Transcriber
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config
from onmtlite.search.base import Candidate
from tests.helpers import CPU, GPU_FLAGS, read_lines, refused, run, write_lines
from tests.media import sound
from tests.pretrained_models import tiny_whisper
from tests.servers import serving

RATE = 16000
CLIPS = {"a.wav": "abc", "b.wav": "dcbaabcd", "c.wav": "cd" * 25}  # the last one fills the window
TUNING = "-preset finetune -train_src metadata.csv -valid_size 0 -train_steps 2 -learning_rate 0.01 -seed 1"


@pytest.fixture(autouse=True)
def _recordings(_own_folder_and_seed):
    for name, letters in CLIPS.items():
        soundfile.write(name, sound(letters, RATE), RATE)
    soundfile.write("talk.wav", sound("abcdcadb" * 20, RATE) * np.linspace(0.01, 1, 204800), RATE)
    write_lines("metadata.csv", ["file_name,text", "a.wav,(yes)", "b.wav,Open it.", "c.wav,No"])


@pytest.fixture(scope="module")
def whisper():
    return tiny_whisper()


def reference(folder):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    return WhisperForConditionalGeneration.from_pretrained(folder).eval(), WhisperProcessor.from_pretrained(
        folder
    )


def features_of(processor, names, **options):
    samples = [soundfile.read(name, dtype="float32")[0] for name in names]
    return processor(samples, sampling_rate=RATE, return_tensors="pt", **options)


def lexicon_of(name, **options):
    return Checkpoint.open(find_checkpoint(str(name))).lexicon.located(Config(options))


@torch.no_grad()
def assert_same_logits(name, model, processor):
    lexicon = lexicon_of(name, src_lang="de", audio_padding=30)
    ours = Checkpoint.open(find_checkpoint(str(name))).restore_model().eval()
    batch = collate([lexicon.example([clip], lexicon.tgt.tokens("Open it.")) for clip in CLIPS], lexicon, CPU)
    features = features_of(processor, CLIPS).input_features
    torch.testing.assert_close(batch.src.data[:, 0], features, rtol=0, atol=1e-4)
    given = batch.tgt_in.layout.pad(batch.tgt_in.data)
    processor.tokenizer.set_prefix_tokens("de", "transcribe")
    assert given[0, 4:].tolist() == processor.tokenizer.encode(" Open it.", add_special_tokens=False)
    logits = ours.generator.projection(ours.decode(ours.encode(batch.src), batch.tgt_in).hidden)
    expected = model(features, decoder_input_ids=given).logits.flatten(0, 1)
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def test_features_and_logits_are_those_of_transformers(whisper):
    assert_same_logits(whisper, *reference(whisper))


@pytest.mark.parametrize("prompt", [{}, {"language": "fr", "task": "translate"}])
def test_clips_get_the_tokens_of_transformers(whisper, prompt):
    model, processor = reference(whisper)
    settings = {"force_unique_generate_call": True, "max_new_tokens": 9, "task": "transcribe", **prompt}
    expected = model.generate(features_of(processor, CLIPS).input_features, **settings)[:, 1:]
    options = {"src_lang": "fr", "task": "translate"} if prompt else {}
    found = Translator.load(whisper, max_length=12, skip_silence=False, **options).translate(CLIPS)
    for ours, theirs in zip(found, expected.tolist(), strict=True):
        tokens = processor.tokenizer.convert_ids_to_tokens(theirs)
        assert ours.hypotheses[0].tokens == [own for own in tokens if own != "<|endoftext|>"]


def test_a_reference_is_scored_in_the_detected_language(whisper):
    detecting = Translator.load(whisper, max_length=5)
    language = detecting.translate(["a.wav"])[0].hypotheses[0].tokens[0][2:-2]
    told = Translator.load(whisper, src_lang=language)
    assert detecting.score(["a.wav"], ["Open"]) == pytest.approx(told.score(["a.wav"], ["Open"]))


def test_a_long_recording_has_the_segments_of_transformers_as_text_and_subtitles(whisper):
    model, processor = reference(whisper)
    whole = features_of(
        processor, ["talk.wav"], truncation=False, padding="longest", return_attention_mask=True
    )
    recording = lexicon_of(whisper).src.recording("talk.wav")
    for start in range(0, recording.frames, 330):
        expected = whole.input_features[0, :, start : start + 400]
        np.testing.assert_allclose(recording.window(start), expected, atol=1e-4)
    (theirs,) = model.generate(
        **whole, return_timestamps=True, return_segments=True, language="en", max_new_tokens=10
    )["segments"]
    end = processor.tokenizer.eos_token_id
    texts = [processor.decode(own["tokens"][own["tokens"] < end]) for own in theirs]
    spoken = [(own, text.split()) for own, text in zip(theirs, texts, strict=True) if text.split()]
    ours = Translator.load(whisper, src_lang="en", skip_silence=False, max_length=12)
    segments = list(ours.transcribe("talk.wav"))
    assert [own.text.split() for own in segments] == [words for _, words in spoken]
    closed = [  # transformers ends any other segment where it was opened
        (own, other)
        for own, (other, _) in zip(segments, spoken, strict=True)
        if (other["tokens"] > model.generation_config.no_timestamps_token_id).sum() > 1
    ]
    assert len(closed) > 1
    assert [own.end for own, _ in closed] == pytest.approx(
        [min(float(own["end"]), 12.8) for _, own in closed]
    )
    translate = (
        f"translate -model {whisper} -src talk.wav -src_lang en -skip_silence false -max_length 12 -output"
    )
    run(f"{translate} talk.srt"), run(f"{translate} talk.vtt"), run(f"{translate} talk -output_format text")
    cues = list(srt.parse(Path("talk.srt").read_bytes().decode()))
    assert [(own.end.total_seconds(), own.content.split()) for own in cues] == [
        (own.end, own.text.split()) for own in segments
    ]
    assert read_lines("talk.vtt")[:2] == ["WEBVTT", ""]
    assert len(re.findall(r"00:00:\d\d\.\d{3} --> ", "".join(read_lines("talk.vtt")))) == len(cues)
    assert read_lines("talk") == [own.text for own in segments]


def test_long_and_short_recordings_keep_their_order_and_mistakes_are_named(whisper):
    write_lines("list", ["a.wav", "talk.wav", "", "b.wav"])
    translate = f"translate -model {whisper} -max_length 9 -src"
    run(f"{translate} list")
    alone = Translator.load(whisper, max_length=9)
    assert read_lines("pred.txt") == [alone.translate([own])[0].text for own in read_lines("list")]
    assert "must give one recording" in refused(f"{translate} list -output all.srt")
    assert "not among the model's languages" in refused(f"{translate} a.wav -src_lang xx")
    assert "Whisper takes no -tgt_lang" in refused(f"{translate} a.wav -tgt_lang de")
    Path("talk.wav").write_bytes(Path("talk.wav").read_bytes()[:300_000])
    assert "list:2: talk.wav is cut short" in refused(f"{translate} list")


def test_silence_and_steady_noise_give_no_text(whisper):
    rng, source = np.random.default_rng(0), lexicon_of(whisper).src
    hum = 0.1 * np.sin(np.arange(3 * RATE) / 50) + rng.normal(0, 0.003, 3 * RATE)
    late = np.concatenate([hum[: 5 * RATE // 2], hum[:5120] + sound("abcd", RATE)])
    for name, samples in {
        "zero": np.zeros(10 * RATE),
        "brief": np.zeros(99),
        "hum": hum,
        "late": late,
    }.items():
        soundfile.write(f"{name}.wav", samples, RATE)
    model = Translator.load(whisper, max_length=9)
    texts = [own.text for own in model.translate(["zero.wav", "a.wav", "brief.wav", "hum.wav"])]
    assert list(map(bool, texts)) == [False, True, False, False]
    features = source.read(["late.wav"])[0]
    assert not is_silent(features) and 230 <= silent_start(features) <= 260


def test_a_segment_that_is_made_up_in_the_last_pause_is_left_out(whisper, monkeypatch):
    soundfile.write("end.wav", np.pad(sound("abcd" * 3, RATE), (0, RATE // 2)), RATE)
    lexicon = lexicon_of(whisper, src_lang="en")
    ids, text = WhisperIds.of(lexicon), lexicon.tgt.encode("No")[3:]
    times = [ids.timestamp(frame) for frame in (0, 110, 110, 350)]
    written = [*lexicon.forced_start[:2], times[0], *text, *times[1:3], *text, times[3]]
    monkeypatch.setattr(Transcriber, "_search_window", lambda *_: Candidate(written, 0.0, 0.0, False))
    for skips, ends in ((True, [1.1]), (False, [1.1, 1.48])):
        segments = Translator.load(whisper, src_lang="en", skip_silence=skips).transcribe("end.wav")
        assert [own.end for own in segments] == ends


def test_a_clips_states_do_not_depend_on_its_batch(whisper, monkeypatch):
    source, model = (
        lexicon_of(whisper, audio_padding=0).src,
        Checkpoint.open(str(whisper)).restore_model().eval(),
    )
    clips = [source.read([name]) for name in CLIPS]
    assert [own.shape[-1] for own in clips] == [26, 66, 400]
    assert source.length(["b.wav"]) == 66
    clips[0] = clips[0][..., :25]  # the last position of an odd length sees beyond the end
    alone = [model.encode(Images.of([own], CPU)).states for own in clips]
    monkeypatch.setattr(scorer, "_FRAMES_AT_ONCE", 800)
    batch = Images.of(clips, CPU)
    for memory in (model.encode(batch), scorer.ModelScorer(model).having_read(batch).memory):
        torch.testing.assert_close(memory.states, torch.cat(alone), atol=1e-4, rtol=0)
        assert memory.layout.host_lengths.tolist() == [13, 33, 200]


def test_masks_of_time_fall_on_the_sound_and_are_too_short_for_a_word(whisper):
    front_end = Checkpoint.open(str(whisper)).restore_model().src_embeddings.train()
    front_end.augment.masks = 1
    clips = Images.of([lexicon_of(whisper).src.read([name]) for name in ("b.wav", "c.wav")] * 40, CPU)
    is_hidden = ~front_end.prepare(clips)[:, 0].any(dim=1)
    assert is_hidden[::2, :66].any() and not is_hidden[::2, 66:].any()
    assert 20 < is_hidden[1::2].sum(dim=1).max() <= 0.15 * 200
    assert torch.equal(front_end.eval().prepare(clips), clips.data)


def test_joined_clips_have_timestamps_around_their_own_frames(whisper):
    lexicon = lexicon_of(whisper, src_lang="en", audio_padding=0)
    ids, texts = WhisperIds.of(lexicon), {"a.wav": "one", "b.wav": "two", "c.wav": "three"}
    clips = {text: lexicon.example([name], lexicon.tgt.tokens(text)) for name, text in texts.items()}
    endings = set()
    for seed in range(8):
        heard = []
        for example in with_timestamps(list(clips.values()), lexicon, np.random.default_rng(seed)):
            assert example.tgt[:2] == list(lexicon.forced_start[:2]) and example.length <= 400
            places = [place for place, own in enumerate(example.tgt) if own >= ids.first_timestamp]
            endings.add(len(places) % 2)
            for first, last in zip(places[::2], places[1::2], strict=False):
                heard.append(text := lexicon.tgt.decode(example.tgt[first:last]))
                own = example.src[..., ids.frame(example.tgt[first]) : ids.frame(example.tgt[last])]
                assert abs(own.shape[-1] - clips[text].length) <= 3 and own.max() == clips[text].src.max()
        assert sorted(heard) == sorted(texts.values())
    assert endings == {0, 1}  # some windows cut a clip


def test_fine_tuning_at_the_clips_own_length_is_recorded_and_exported(whisper):
    write_lines("metadata.csv", [*read_lines("metadata.csv"), "talk.wav,Too long"])
    log = run(f"train -train_from {whisper} {TUNING} -timestamp_share 0.5 -save_model mine")
    assert "longer than Whisper's 4 seconds" in log and "no effect" not in log
    lexicon = lexicon_of("mine")
    assert f"language seems to be {lexicon.prompt['src_lang']}" in log
    assert lexicon.src.read(["a.wav"]).shape[-1] == 26
    assert [token in lexicon.tgt.vocab.decode(lexicon.tgt.vocab.specials.never_output) for token in '("'] == [
        0,
        1,
    ]
    assert "pad every clip" in run("export -model mine -format transformers -output folder")
    assert "pad every clip" in Path("folder/README.md").read_text()
    model, processor = reference("folder")
    assert_same_logits("mine", model, processor)
    assert model.generation_config.language == f"<|{lexicon.prompt['src_lang']}|>"
    assert lexicon_of("folder") == lexicon
    outputs = [
        [
            own.hypotheses[0].tokens
            for own in Translator.load("mine", engine=engine, max_length=9).translate(CLIPS)
        ]
        for engine in ("native", "ctranslate2")
    ]
    assert outputs[0] == outputs[1]
    Path("b.wav").write_bytes(b"RIFF")
    for data in ("-train_src metadata.csv", "-data '{c: {path_src: metadata.csv}}'"):
        assert "metadata.csv:3: b.wav is damaged" in refused(
            f"train -train_from {whisper} {data} -save_model b"
        )


@pytest.mark.skipif(bool(GPU_FLAGS), reason="this is the CPU's path")
def test_streams_give_the_whole_batchs_update_and_a_seed_decides_their_masks(whisper):
    def weights(flags):
        exact = "-optim sgd -model_dtype fp32"  # the preset takes bf16 where the CPU has it
        run(f"train -train_from {whisper} {TUNING} -src_lang en -audio_padding 30 {exact} {flags}")
        return {name: x.clone() for name, x in Checkpoint.open("model_step_2.pt").tensors("model.").items()}

    for share in (0, 1):
        plain, split = (weights(f"-timestamp_share {share} -streams {count}") for count in (1, 2))
        torch.testing.assert_close(split, plain)
        assert not all(torch.equal(split[name], plain[name]) for name in plain)  # they took another order
    first, second = (weights("-specaugment_masks 2 -streams 3") for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_lora_on_prepared_data_is_exported_for_peft(whisper):
    from peft import PeftModel

    run(f"preprocess -train_src metadata.csv -src_vocab {whisper} -src_lang de -task translate -save_data d")
    tuning = TUNING.replace("-train_src metadata.csv -valid_size 0", "-data d")
    run(f"train -train_from {whisper} {tuning} -lora_rank 2 -lora_layers key value -save_model mine")
    assert "padded to its window" in run("export -model mine -format peft -output adapter")
    base, processor = reference(whisper)
    for name in ("mine", "adapter"):
        assert lexicon_of(name).prompt == {"src_lang": "de", "task": "translate"}
    adapted = PeftModel.from_pretrained(base, "adapter").eval()
    assert_same_logits("mine", adapted, processor), assert_same_logits("adapter", adapted, processor)


def test_an_english_model_has_no_language_or_task(whisper):
    settings = Path(shutil.copytree(whisper, "english"), "generation_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"is_multilingual": False}))
    run(f"train -train_from english {TUNING} -timestamp_share 0.5 -trim_vocab -save_model mine")
    model = Translator.load("mine", src_lang="en", max_length=9)
    assert model.translate(["a.wav"])[0].hypotheses[0].tokens[0] == "<|notimestamps|>"
    assert list(model.transcribe("talk.wav"))
    assert "knows only English" in refused("translate -model mine -src a.wav -task translate")


def test_openais_client_transcribes(whisper):
    import openai

    model = Translator.load(whisper, src_lang="de", max_length=12)
    with (
        serving(f"-model {whisper} -token secret -max_length 12") as server,
        openai.OpenAI(
            base_url=f"{server.base_url}/v1",
            api_key="secret",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        ) as client,
    ):

        def ask(name, route=client.audio.transcriptions, **fields):
            return route.create(file=Path(name), model="whisper-1", **fields)

        plain = ask("b.wav", language="de").text
        assert plain == model.translate(["b.wav"])[0].text.strip() != ""
        assert ask("b.wav", language="de", response_format="text") == f"{plain}\n"
        assert ask("b.wav", language="de", prompt="Menschen").text != plain
        assert ask("b.wav", client.audio.translations).text != ask("b.wav").text
        timed = ask(
            "talk.wav", language="de", response_format="verbose_json", timestamp_granularities=["segment"]
        )
        assert (timed.language, timed.duration) == ("de", 12.8)
        assert [(own.end, own.text) for own in timed.segments] == [
            (own.end, own.text) for own in model.transcribe("talk.wav")
        ]
        assert ask("talk.wav", response_format="vtt", temperature=0.5).startswith("WEBVTT\n\n00:00:0")
        for name, fields, message in (
            ("metadata.csv", {}, "metadata.csv is damaged, or of another kind"),
            ("a.wav", {"language": "xx"}, "not among the model's languages"),
            ("a.wav", {"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ):
            with pytest.raises(openai.BadRequestError, match=message):
                ask(name, **fields)
