"""What the fast ways of decoding do to the output."""

from pathlib import Path
from statistics import fmean

from .bench import Bench
from .corpus import bleu, read_lines
from .toolkits import VARIANTS, Config
from .workloads import WORKLOADS


def _translate(bench: Bench, name: str, options: Config) -> list[str]:
    bench.ours.run("translate", name, options | {"output": f"{name}.out"})
    return read_lines(bench.folder / f"{name}.out")


def _agreement(bench: Bench, options: Config) -> float:
    native = _translate(bench, "greedy-native", options)
    other = _translate(
        bench, "greedy-float32", options | {"engine": "ctranslate2", "compute_type": "float32"}
    )
    return 100 * fmean(a == b for a, b in zip(native, other, strict=True))


def of_benchmark_model(bench: Bench) -> dict[str, float]:
    options = WORKLOADS["W3-greedy"].options | {"model": bench.checkpoint("onmtlite")}
    return {"W1 model: % of float32 greedy lines equal in both engines": _agreement(bench, options)}


def of_trained_model(bench: Bench, model: Path, prepared: Path, raw: Path) -> dict[str, float]:
    options = {
        "model": bench.with_shortlist(model, str(prepared.resolve())),
        "src": str(raw.resolve() / "test2016.en"),
    }
    agreement = _agreement(bench, options | {"beam_size": 1})
    scores = {"Trained model: % of float32 greedy lines equal in both engines": agreement}
    ways = [("onmtlite", dtype, beams) for beams in (1, 5) for dtype in ("float32", "int8")]
    for name, dtype, beams in [*ways, ("onmtlite-ctranslate2", "int8", 5), ("onmtlite-shortlist", "int8", 5)]:
        own = options | VARIANTS[name] | {"beam_size": beams, "compute_type": dtype}
        outputs = _translate(bench, f"trained-{name}", own)
        scores[f"Trained model: BLEU of {name} in {dtype}, beam {beams}"] = bleu(outputs, raw / "test2016.de")
    return scores
