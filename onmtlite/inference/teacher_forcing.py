"""One pass over given targets: the scores of references, and attention, so that search need not carry it."""

from collections.abc import Sequence

from onmtlite.batch import Batch, Layout
from onmtlite.inference.engine import SourceBatch
from onmtlite.inference.results import Output
from onmtlite.inference.scorer import Reading
from onmtlite.inference.sentences import Sentence


def score_references(sources: SourceBatch, sentences: Sequence[Sentence], attention: bool) -> None:
    golds = [sentence.result.gold or Output() for sentence in sentences]
    reading, layout = _read(sources, golds, attention)
    unscored = len(sources.lexicon.forced_start)
    log_probs = layout.pad(reading.log_probs)
    totals = log_probs[:, unscored:].sum(dim=1).tolist()
    for gold, total, row in zip(golds, totals, log_probs.float().cpu().numpy(), strict=True):
        gold.token_log_probs = row[: len(gold.ids)]
        gold.log_prob = gold.score = total
        gold.scored_tokens = len(gold.ids) + 1 - unscored
    if attention:
        _keep_attention(reading, layout, sentences, golds)


def add_attention(sources: SourceBatch, sentences: Sequence[Sentence], outputs: Sequence[Output]) -> None:
    """To one output of each sentence."""
    _keep_attention(*_read(sources, outputs, attention=True), sentences, outputs)


def _read(sources: SourceBatch, targets: Sequence[Output], attention: bool) -> tuple[Reading, Layout]:
    (src, scorer), vocab = sources.encoded(), sources.lexicon.tgt.vocab
    batch = Batch.of(src, [target.ids for target in targets], len(vocab), specials=vocab.specials)
    return scorer.read(batch, attention), batch.tgt_in.layout


def _keep_attention(
    reading: Reading, layout: Layout, sentences: Sequence[Sentence], outputs: Sequence[Output]
) -> None:
    assert reading.attention is not None and reading.alignment is not None
    attentions, alignments = (
        layout.pad(x).float().cpu().numpy() for x in (reading.attention, reading.alignment)
    )
    for sentence, output, attention, alignment in zip(
        sentences, outputs, attentions, alignments, strict=True
    ):
        output.attention = attention[: len(output.ids), : sentence.positions].copy()
        output.alignment = alignment[: len(output.ids), : sentence.positions].copy()
        if not sentence.example.words:
            sentence.result.picture, sentence.result.picture_rows = sentence.example.src, sentence.grid[0]
