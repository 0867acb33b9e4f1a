"""What a request costs, judged before any work. One short sentence with the model's own search costs 1."""

from collections.abc import Sequence

from onmtlite.api.decoding import LoadedModel
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.serving.guard import Refusal
from onmtlite.serving.options import HttpOptions

_CHARACTERS, _TOKENS, _PIXELS = 100, 25, 20_000  # each costs 1; a spectrogram's values count as pixels


def costs_of(
    lines: Sequence[Line], job: TranslationJob, model: LoadedModel, options: HttpOptions
) -> list[float]:
    """Each line's. Past a limit, the request is refused."""
    search, usual = job.engine_search, model.job.engine_search
    effort = max(search.beams / usual.beams, 1) * max(search.max_length / usual.max_length, 1)
    forced = max(search.min_length - usual.min_length, 0) // _TOKENS
    costs = [effort * (1 + forced + _size(line, model)) for line in lines]
    advice = "send less, or ask for a smaller beam_size, n_best or max_length"
    for number, cost in enumerate(costs, 1):
        if cost > options.max_line_cost:
            raise Refusal(413, f"input:{number}: {_over_limit(cost, options.max_line_cost)}; {advice}.")
    if sum(costs) > options.max_cost:
        raise Refusal(413, f"The request {_over_limit(sum(costs), options.max_cost)}; {advice}.")
    return costs


def _size(line: Line, model: LoadedModel) -> int:
    given_output = len(line.prefix) + len(line.reference or "")
    if line.content is None:
        return (len(line.source) + given_output) // _CHARACTERS
    pixels = model.lines.lexicon.src.size([line.source], line.content)
    return pixels // _PIXELS + given_output // _CHARACTERS


def _over_limit(cost: float, limit: int) -> str:
    return f"costs as much as {cost:,.0f} short sentences, and the limit is {limit:,}"
