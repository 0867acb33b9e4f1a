"""The JSON of OpenNMT's routes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from onmtlite.data.lexicon import Lexicon
from onmtlite.data.subword import WORD_MARK
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.inference.results import Output, Result
from onmtlite.serving.options import MOST_OUTPUT_CHARACTERS

_CONTEXT = 8  # tokens; enough to tell whether the next one starts a word
GivenOutput = Annotated[
    str | None,
    Field(
        max_length=MOST_OUTPUT_CHARACTERS,
        description="With `attention`: this output's, in place of a search.",
    ),
]


class Input(BaseModel):
    src: str
    id: int = Field(0, description="The model. The first input's counts for all.")
    prefix: str | None = Field(None, description="The output starts with this.")
    ref: str | None = Field(None, description="The same, for a model with `tgt_file_prefix` in its `opt`.")
    output: GivenOutput = None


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


class CloneRequest(BaseModel):
    opt: dict[str, Any] | None = None
    timeout: FiniteFloat | None = None


class Done(BaseModel):
    status: Literal["ok"] = "ok"
    model_id: int | None = None
    load_time: float | None = None


class Failed(BaseModel):
    status: Literal["error"] = "error"
    error: str


def outputs_of(result: Result) -> list[Output]:
    """The output that the client gave, or else those that were found."""
    return [result.gold] if result.gold else result.outputs


def answers(
    source: str, result: Result, lexicon: Lexicon, aligns: bool, attends: bool
) -> list[dict[str, Any]]:
    """An `Answer` for each of one input's outputs."""
    # Clients that translate a document in segments rely on the space around each.
    before, words, after = source.partition(source.strip()) if source.strip() else ("", "", "")
    src_words = (
        _word_numbers(result.source, lexicon.src.tokenizer) if aligns and lexicon.src.is_text else None
    )
    outputs, ranked = outputs_of(result), []
    for output in outputs:
        answer = {
            "src": source,
            "tgt": f"{before}{output.text.strip()}{after}" if words else "",
            "n_best": len(outputs),
            "pred_score": output.score if math.isfinite(output.score) else None,
        }
        if aligns and output.alignment is not None and output.tokens:
            answer |= _word_links(output, src_words, _word_numbers(output.tokens, lexicon.tgt.tokenizer))
        if attends:
            weights = [] if output.attention is None else output.attention.astype(float).round(4).tolist()
            answer |= {"tgt_tokens": output.tokens, "attention": weights}
            answer |= {"src_tokens": result.source} if lexicon.src.is_text else {}
        ranked.append(answer)
    return ranked


def _word_links(output: Output, src_words: list[int] | None, tgt_words: list[int]) -> dict[str, list[str]]:
    """Between words, as a client never sees the subwords. An image or a recording keeps its positions."""
    assert output.alignment is not None
    weights = defaultdict(list)
    for word, weight in zip(tgt_words, output.alignment.max(axis=1).tolist(), strict=True):
        weights[word].append(weight)
    links = {(src_words[i] if src_words else i, tgt_words[j]) for i, j in output.links}
    return {
        "align": [_pairs(sorted(links))],
        "align_score": [_pairs((word, f"{fmean(own):.5f}") for word, own in weights.items())],
    }


def _word_numbers(tokens: Sequence[str], tokenizer: Tokenizer) -> list[int]:
    """Each token's word. Only the last few tokens are decoded each time, so the time is linear."""
    numbers, word = [], 0
    for place, token in enumerate(tokens):
        start = max(place - _CONTEXT, 0)
        before, after = (len(tokenizer.decode(tokens[start:end]).split()) for end in (place, place + 1))
        word += after - before
        numbers.append(max(word - (token != WORD_MARK), 0))  # a bare space belongs to the word that it starts
    return numbers


def _pairs(pairs: Iterable[tuple[object, object]]) -> str:
    return " ".join(f"{first}-{second}" for first, second in pairs)
