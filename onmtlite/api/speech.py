"""Finding the language of the recordings on which Whisper is to be fine-tuned."""

import logging
from contextlib import suppress

import numpy as np
import torch

from onmtlite.batch import Images
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.corpora.sources import sources_without_language
from onmtlite.data.media.whisper import WhisperSource, floor_of, without_padding
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.errors import BadLine
from onmtlite.options import Config, Origin

logger = logging.getLogger(__name__)

_CLIPS = 64  # enough to fill a window, even with single words
_SURE = 0.5


def with_language(config: Config, checkpoint: Checkpoint, device: torch.device) -> Config:
    """With a -src_lang, if the model needs one and nothing names it."""
    if not isinstance(checkpoint.lexicon.src, WhisperSource):
        return config
    lexicon = checkpoint.lexicon.located(config)
    source, ids = lexicon.src, WhisperIds.of(lexicon)
    assert isinstance(source, WhisperSource)
    if ids.undetected not in lexicon.forced_start or not (names := sources_without_language(config, _CLIPS)):
        return config
    clips = []
    for name in names:
        with suppress(BadLine):  # preparing the data names it, with its row
            clips.append(without_padding(source.read([name])[0]))
    if not clips:
        return config.with_values(Origin.DATA, {"src_lang": next(iter(ids.languages))})
    size = source.options.window_frames
    joined = np.concatenate(clips, axis=1)[:, :size]
    window = np.pad(joined, ((0, 0), (0, size - joined.shape[1])), constant_values=-np.inf).clip(
        floor_of(joined)
    )
    with torch.inference_mode():
        model, src = checkpoint.restore_model().eval().to(device), Images.of([window[None]], device)
        start = torch.tensor([model.specials.start], device=device)
        log_probs, _ = model.step(start, 0, model.start(model.encode(src), src))
        probability, best = log_probs[0, list(ids.languages.values())].softmax(dim=0).max(dim=0)
    language = list(ids.languages)[int(best)]
    logger.log(
        logging.INFO if probability >= _SURE else logging.WARNING,
        f"The recordings' language seems to be {language} ({probability:.0%} sure). If not, give -src_lang.",
    )
    return config.with_values(Origin.DATA, {"src_lang": language})
