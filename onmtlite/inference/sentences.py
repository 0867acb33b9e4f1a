"""From a line of text to what search takes, and from what search finds back to text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onmtlite.data.lexicon import Example, Lexicon
from onmtlite.errors import BadLine, UserError
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.results import Output, Result
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.io.files import read_lines
from onmtlite.search.base import Candidate, Request


@dataclass(frozen=True)
class LengthLimits:
    """In tokens, or for a picture in columns. None is no limit."""

    source: int | None = None  # the model or the engine has no positions beyond it
    output: int | None = None
    familiar: int | None = None  # a longer source is far beyond what the model was trained on


@dataclass(frozen=True)
class Sentence:
    """A line that has something to translate, and the result that translating it fills in."""

    example: Example
    grid: tuple[int, int]  # the rows and columns of its source's positions
    request: Request
    prefix: list[str]  # the request's, as typed
    result: Result

    @property
    def positions(self) -> int:
        return self.grid[0] * self.grid[1]


class SentenceCodec:
    def __init__(self, lexicon: Lexicon, scorer: ModelScorer | EnsembleScorer, limits: LengthLimits) -> None:
        self.lexicon, self.limits, self._members = lexicon, limits, scorer.members
        self._copies = any(member.model.generator.copies for member in scorer.members)
        self._start = lexicon.tgt.tokenizer.encode_start("")

    def read_source(self, line: Line, place: str) -> tuple[list[str], Example | None]:
        """Its tokens, and unless it is blank, what the model takes."""
        try:
            tokens = self.lexicon.src.tokens(line.source) if line.content is None else [line.source]
            return tokens, self.lexicon.example(tokens, content=line.content) if tokens else None
        except BadLine as problem:
            raise problem.at(place) from None

    def encode(self, number: int, line: Line, job: TranslationJob) -> tuple[Result, Sentence | None]:
        """The line's result, still empty, and its sentence unless it is blank or too long."""
        src, tokenizer, limits = self.lexicon.src, self.lexicon.tgt.tokenizer, self.limits
        tokens, example = self.read_source(line, f"{job.name}:{number}")
        result = Result(list((example and example.words) or tokens), [Output()] * job.search.n_best)
        if line.reference is not None:
            reference = tokenizer.encode(line.reference) or self._start
            result.gold = Output(line.reference, reference, self._target_ids(reference, example))
        if example is None:
            return result, None
        gold_length = len(result.gold.ids) if result.gold else 0
        if _exceeds(example.length, limits.source) or _exceeds(gold_length, limits.output):
            result.fits = False
            return result, None
        result.is_far_too_long = _exceeds(example.length, limits.familiar)
        result.mistyped_tag = src.mistyped_tag(line.source)
        if src.vocabs and not self._copies:
            result.unknown_in_source = example.word_ids.tolist().count(src.vocabs[0].specials.unk)
        prefix = tokenizer.encode_start(line.prefix) if line.prefix else self._start
        request = Request(
            number,
            tuple(self._target_ids(prefix, example)),
            self._repeatable(job.search.ignore_when_blocking, example),
            len(self.lexicon.forced_start),
        )
        return result, Sentence(example, self._members[0].grid(example), request, prefix, result)

    def decode(self, candidate: Candidate, sentence: Sentence) -> Output:
        tokens = self.lexicon.target_tokens(candidate.ids, sentence.example.words)
        tokens[: len(sentence.prefix)] = sentence.prefix[: len(tokens)]  # as typed, unknown words included
        return Output(
            self.lexicon.tgt.tokenizer.decode(tokens),
            tokens,
            candidate.ids,
            candidate.log_prob,
            scored_tokens=len(tokens) + (not candidate.was_cut) - sentence.request.unscored,
            score=candidate.score,
            was_cut=candidate.was_cut,
            fills_source=any(
                member.fills_source(candidate.ids, sentence.example) for member in self._members
            ),
        )

    def replace_unknown(self, output: Output, sentence: Sentence, table: Mapping[str, str]) -> None:
        """By the most attended source word or its entry, whose words all take over the link."""
        assert output.attention is not None and output.alignment is not None
        words = [[token] for token in output.tokens]
        for place, token in enumerate(output.tokens):
            if token == self.lexicon.tgt.vocab.unknown_token:
                word = sentence.result.source[output.attention[place].argmax()]
                words[place] = table[word].split() if word in table else [word]
        places = [place for place, own in enumerate(words) for _ in own]
        output.tokens = [word for own in words for word in own]
        output.attention, output.alignment = output.attention[places], output.alignment[places]
        output.text = self.lexicon.tgt.tokenizer.decode(output.tokens)

    def _target_ids(self, tokens: Sequence[str], example: Example | None) -> list[int]:
        return (
            self.lexicon.copy_ids(tokens, example.words if example and self._copies else ()) if tokens else []
        )

    def _repeatable(self, tokens: Sequence[str], example: Example) -> tuple[int, ...]:
        """A token outside the vocabulary does not stand for <unk> here."""
        vocab = self.lexicon.tgt.vocab
        ids = zip(tokens, self._target_ids(tokens, example), strict=True)
        return tuple(own for token, own in ids if own != vocab.specials.unk or token == vocab.unknown_token)


def read_phrase_table(path: str, encoding: str | None) -> dict[str, str]:
    """For -replace_unk: lines of `source|||target`. The first entry of a word counts."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        fields = [field.split() for field in line.split("|||")]
        if fields == [[]]:
            continue
        if len(fields) != 2 or len(fields[0]) != 1:
            raise UserError(f"{path}:{number}: expected one source token, then |||, then its translation.")
        table.setdefault(fields[0][0], " ".join(fields[1]))
    return table


def _exceeds(length: int, limit: int | None) -> bool:
    return limit is not None and length > limit
