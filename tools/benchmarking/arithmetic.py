"""The arithmetic that the work cannot do without: matmuls on real tokens, in training backwards too."""

from collections.abc import Mapping, Sequence
from typing import Any

# Dense bf16 TFLOP/s from NVIDIA's data sheets. The first name that a card's name holds is taken.
_GPU_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
_LSTM_WIDTH = 500  # of OpenNMT's default model


def gpu_peak(name: str) -> float | None:
    return next((peak * 1e12 for known, peak in _GPU_PEAKS.items() if known in name), None)


def flop_per_target_token(
    options: Mapping[str, Any], lengths: Sequence[tuple[int, int]], vocab: int
) -> float:
    count = _transformer if options.get("encoder_type") == "transformer" else _default_lstm
    multiplications = sum(count(options, src, tgt, vocab) for src, tgt in lengths)
    # Each comes with an addition, and the backward pass has two for each.
    return 6 * multiplications / sum(tgt for _, tgt in lengths)


def flop_per_output_token(
    options: Mapping[str, Any], sources: Sequence[int], tgt: int, vocab: int, beams: int
) -> float:
    """Of a Transformer's search for outputs of `tgt` tokens, whose first step has one beam."""
    multiplications = 0
    for src in sources:
        first, whole = (_transformer(options, src, steps, vocab) for steps in (1, tgt))
        multiplications += first + beams * (whole - first)
    return 2 * multiplications / (tgt * len(sources))


def _transformer(options: Mapping[str, Any], src: int, tgt: int, vocab: int) -> int:
    width = options["hidden_size"]
    per_token = 4 * width * width + 2 * width * options["transformer_ff"]
    encoder = src * per_token + 2 * width * src * src
    across = 2 * width * width * (src + tgt) + 2 * width * src * tgt
    decoder = tgt * per_token + width * tgt * (tgt + 1) + across
    enc_layers, dec_layers = (options.get(f"{side}_layers") or options["layers"] for side in ("enc", "dec"))
    return enc_layers * encoder + dec_layers * decoder + tgt * width * vocab


def _default_lstm(options: Mapping[str, Any], src: int, tgt: int, vocab: int) -> int:
    width = _LSTM_WIDTH
    cells = width * width * (16 * src + 20 * tgt)  # two layers a side, and the input feed
    attention = tgt * (3 * width * width + 2 * width * src)
    return cells + attention + tgt * width * vocab
