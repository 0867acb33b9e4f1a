"""An output's attention as a table of text and as a heat map."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from onmtlite.inference.results import Result

_INCHES_PER_TOKEN = 0.22
_MOST_INCHES = 40


def attention_table(result: Result, attention: np.ndarray | None) -> str:
    """A row for each output token. A star marks its most attended source position."""
    if attention is None:
        return ""
    columns = result.source if result.picture is None else map(str, range(attention.shape[1]))
    lines = [" " * 11 + "".join(f"{column[:10]:>11}" for column in columns)]
    for token, weights in zip(result.outputs[0].tokens, attention, strict=True):
        cells = (
            f"{'*' * (place == weights.argmax().item())}{weight:.7f}" for place, weight in enumerate(weights)
        )
        lines.append(f"{token[:10]:>11}" + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join(lines)


def plot_attention(result: Result, path: Path, is_audio: bool) -> None:
    from matplotlib.figure import Figure

    best = result.outputs[0]
    if best.attention is None or not best.tokens:
        return
    width = 12.0 if result.picture is not None else _inches(len(result.source))
    height = _inches(len(best.tokens))
    if result.picture is None:
        figure = Figure((width, height), layout="constrained")
        heat = figure.subplots()
        heat.set_xticks(np.arange(len(result.source)) + 0.5, result.source, rotation=90, parse_math=False)
        heat.xaxis.tick_top()
    else:
        strip = 2.5 if is_audio else min(width * result.picture.shape[1] / result.picture.shape[2], width)
        figure = Figure((width, height + strip), layout="constrained")
        above, heat = figure.subplots(2, height_ratios=[strip, height])
        _draw_picture(
            above, result.picture, best.attention.max(axis=0).reshape(result.picture_rows, -1), is_audio
        )
    heat.imshow(
        best.attention,
        "magma",
        vmin=0,
        aspect="auto",
        extent=(0, best.attention.shape[1], len(best.tokens), 0),
    )
    heat.set_yticks(np.arange(len(best.tokens)) + 0.5, best.tokens, parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each character that the font lacks
        figure.savefig(path)


def _draw_picture(axes: Any, picture: np.ndarray, attention: np.ndarray, is_audio: bool) -> None:
    """The source, tinted where any token attended to it."""
    pixels = picture.transpose(1, 2, 0)
    axes.imshow(pixels[::-1] if is_audio else pixels, "gray", aspect="auto", extent=(0, 1, 0, 1))
    tint = np.zeros((*attention.shape, 4))
    tint[...] = (1, 0.3, 0, 0)
    tint[..., 3] = 0.5 * attention / attention.max()
    axes.imshow(tint, aspect="auto", extent=(0, 1, 0, 1))
    axes.set_axis_off()


def _inches(tokens: int) -> float:
    return min(2 + _INCHES_PER_TOKEN * tokens, _MOST_INCHES)
