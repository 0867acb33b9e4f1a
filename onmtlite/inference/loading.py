"""From checkpoints to a translator."""

import logging
import re
from collections.abc import Iterable, Sequence

import torch

from onmtlite.checkpoint.format import Checkpoint, require_one_lexicon
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.errors import UserError
from onmtlite.inference.ctranslate2_engine import CTranslate2Engine
from onmtlite.inference.engine import Engine, EngineOptions
from onmtlite.inference.job import TranslationJob
from onmtlite.inference.native_engine import NativeEngine
from onmtlite.inference.quantization import convert
from onmtlite.inference.scorer import CtcOptions, EnsembleOptions, EnsembleScorer, ModelScorer
from onmtlite.inference.sentences import LengthLimits, SentenceCodec
from onmtlite.inference.shortlist_search import require_plain_softmax
from onmtlite.inference.transcriber import Transcriber
from onmtlite.inference.translator import LineTranslator
from onmtlite.inference.whisper_engines import (
    CTranslate2Whisper,
    NativeWhisper,
    SilenceOptions,
    WhisperEngine,
)
from onmtlite.models.layers.matmul import freeze
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.models.transformer.stack import TransformerDecoder
from onmtlite.options import Config
from onmtlite.runtime.graphs import GraphOptions, has_graphs

logger = logging.getLogger(__name__)

_ADVICE = re.compile(r"[.;] [^.;]*-engine native\.$")
_ASSUMED_LONGEST_SOURCE = 256  # tokens, if a checkpoint does not record it
_PRETRAINING_LENGTH = 512
_ALWAYS_FAMILIAR = 100


def load_translator(
    checkpoints: Sequence[Checkpoint],
    lexicon: Lexicon,
    device: torch.device,
    config: Config,
    job: TranslationJob,
    callers: int,
) -> LineTranslator:
    """The engine is set up for the `job`, or refuses it now."""
    require_one_lexicon(checkpoints)
    options, first = config.read(EngineOptions), checkpoints[0]
    scorer, shortlist = _scorer(checkpoints, config), None
    if options.shortlist:
        require_plain_softmax(scorer.members)
        shortlist = Shortlist.required_of(first)
    engine: Engine | None = None
    longest_output = _least(member.longest_output for member in scorer.members)
    whisper = WhisperIds.of(lexicon) if lexicon.src.has_timestamps else None
    skips_silence = bool(whisper and config.read(SilenceOptions).skip_silence)
    if options.engine != "native":
        try:
            model = first, scorer.members, device, options.compute_type
            engine = (
                CTranslate2Whisper(whisper, skips_silence, *model, job.engine_search, callers)
                if whisper
                else CTranslate2Engine(*model, shortlist, job, callers)
            )
        except UserError as obstacle:
            if options.engine != "auto":
                raise
            logger.info("-engine auto takes the native engine. %s", _ADVICE.sub(".", str(obstacle)))
    if engine is None:
        native = NativeEngine(device, shortlist)
        engine = NativeWhisper(whisper, skips_silence, native, longest_output or 0) if whisper else native
        for member in scorer.members:
            convert(member.model, options.compute_type, device)
            if has_graphs(device) and config.read(GraphOptions).cuda_graphs:
                _use_graphs(member.model)
    else:
        device = torch.device("cpu")  # CTranslate2 has its own copy, so PyTorch's need not take up the GPU
        if options.engine == "auto":
            logger.info("-engine auto takes CTranslate2, in %s.", options.compute_type)
    limits = LengthLimits(
        _least([engine.longest_source, *(member.model.max_source_length for member in scorer.members)]),
        longest_output,
        None if whisper else _familiar_length(first),
    )
    if isinstance(engine, WhisperEngine):
        return Transcriber(SentenceCodec(lexicon, scorer, limits), engine, scorer, device)
    return LineTranslator(SentenceCodec(lexicon, scorer, limits), engine, scorer, device)


def _use_graphs(model: Seq2Seq) -> None:
    if not isinstance(model.decoder, TransformerDecoder) or model.generator.needs_attention:
        raise UserError("-cuda_graphs needs a Transformer decoder, without -reuse_copy_attn.")
    model.decoder.use_graphs()


def _scorer(checkpoints: Sequence[Checkpoint], config: Config) -> ModelScorer | EnsembleScorer:
    members = []
    for checkpoint in checkpoints:
        freeze(model := checkpoint.restore_model().eval())
        members.append(ModelScorer(model, config.read(CtcOptions).ctc_weight if model.ctc else 0))
    return EnsembleScorer(members, config.read(EnsembleOptions).avg_raw_probs) if members[1:] else members[0]


def _familiar_length(checkpoint: Checkpoint) -> int | None:
    assumed = _ASSUMED_LONGEST_SOURCE if checkpoint.lexicon.src.is_text else None
    longest = checkpoint.training.get("longest_source") or assumed
    if checkpoint.pretrained:
        longest = max(longest or 0, _PRETRAINING_LENGTH)
    return longest and max(2 * longest, _ALWAYS_FAMILIAR)


def _least(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)
