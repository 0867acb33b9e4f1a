"""The JSON of OpenNMT's routes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.subword import WORD_MARK
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.inference.results import Output, Result


class Input(BaseModel):
    src: str = Field(examples=["A dog runs."])
    id: int = Field(0, description="The model. The first input's counts for all.")
    prefix: str | None = Field(None, description="The output starts with this.")
    ref: str | None = Field(None, description="The same, for a model with `tgt_file_prefix` in its `opt`.")


class Answer(BaseModel):
    src: str
    tgt: str
    n_best: int
    pred_score: float | None = Field(description="Null where the model has fewer than `n_best` outputs.")
    align: list[str] | None = Field(None, description="With `report_align`: `i-j` links between words.")
    align_score: list[str] | None = Field(None, description="And `j-weight` for each output word.")
    src_tokens: list[str] | None = Field(None, description="With `attention`: the columns' names, for text.")
    tgt_tokens: list[str] | None = Field(None, description="The rows' names.")
    attention: list[list[float]] | None = None


class Clone(BaseModel):
    opt: dict[str, Any] | None = Field(None, examples=[{"beam_size": 2}])
    timeout: FiniteFloat | None = None


class Done(BaseModel):
    status: Literal["ok"] = "ok"
    model_id: int | None = None
    load_time: float | None = None


class Failed(BaseModel):
    status: Literal["error"] = "error"
    error: str


def answers(
    sources: Sequence[str], results: Sequence[Result], lexicon: Lexicon, aligns: bool, attends: bool
) -> list[list[dict[str, Any]]]:
    """A list for each rank, with an `Answer` for each input."""
    ranks: list[list[dict[str, Any]]] = [[] for _ in results[0].outputs]
    for source, result in zip(sources, results, strict=True):
        # Clients that translate a document in segments rely on the space around each.
        before, words, after = source.partition(source.strip()) if source.strip() else ("", "", "")
        for rank, output in zip(ranks, result.outputs, strict=True):
            answer = {
                "src": source,
                "tgt": f"{before}{output.text}{after}" if words else "",
                "n_best": len(ranks),
                "pred_score": output.score if math.isfinite(output.score) else None,
            }
            if aligns and output.tokens:
                answer |= _word_links(result, output, lexicon)
            if attends:
                weights = [] if output.attention is None else output.attention.astype(float).round(4).tolist()
                answer |= {"tgt_tokens": output.tokens, "attention": weights}
                answer |= {"src_tokens": result.source} if isinstance(lexicon.src, Side) else {}
            rank.append(answer)
    return ranks


def _word_links(result: Result, output: Output, lexicon: Lexicon) -> dict[str, list[str]]:
    """Between words, as a client never sees the subwords."""
    assert output.alignment is not None
    src = _word_finder(result.source, lexicon.src.tokenizer) if isinstance(lexicon.src, Side) else int
    tgt = _word_finder(output.tokens, lexicon.tgt.tokenizer)
    weights = defaultdict(list)
    for place, weight in enumerate(output.alignment.max(axis=1).tolist()):
        weights[tgt(place)].append(weight)
    return {
        "align": [_pairs(sorted({(src(i), tgt(j)) for i, j in output.links}))],
        "align_score": [_pairs((word, f"{fmean(own):.5f}") for word, own in weights.items())],
    }


def _word_finder(tokens: Sequence[str], tokenizer: Tokenizer) -> Callable[[int], int]:
    def word_of(place: int) -> int:
        end = place + 1 + (tokens[place] == WORD_MARK)  # a bare space belongs to the word that it starts
        return max(len(tokenizer.decode(tokens[:end]).split()) - 1, 0)

    return word_of


def _pairs(pairs: Iterable[tuple[object, object]]) -> str:
    return " ".join(f"{first}-{second}" for first, second in pairs)
