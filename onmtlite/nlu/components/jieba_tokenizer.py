"""Chinese word segmentation."""

import io
import warnings
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from onmtlite.errors import UserError
from onmtlite.nlu.component import Arrays, Json
from onmtlite.nlu.components.tokenizers import SpanTokenizer
from onmtlite.nlu.message import Span
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components


@nlu_components.register("JiebaTokenizer")
class JiebaTokenizer(SpanTokenizer):
    class Options(SpanTokenizer.Options):
        dictionary_path: str | None = Field(None, description="A user dictionary, or a folder of them.")

    supported_language_list: ClassVar = ("zh",)

    _entries: tuple[str, ...] = ()  # the lines of the user's dictionaries

    @classmethod
    def required_packages(cls) -> list[str]:
        return ["jieba"]

    def outside_files(self) -> list[Path]:
        return [Path(self.options.dictionary_path)] if self.options.dictionary_path else []

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._use(line for path in self.outside_files() for line in _read_dictionaries(path))
        super().train(training_data, config, **context)

    def spans(self, text: str) -> Iterable[Span]:
        return ((start, end) for _, start, end in self._segmenter.tokenize(text))

    def state(self) -> tuple[Json, Arrays]:
        return {"entries": list(self._entries)}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._use(state["entries"])

    def _use(self, entries: Iterable[str]) -> None:
        self._entries = tuple(entries)
        vars(self).pop("_segmenter", None)

    @cached_property
    def _segmenter(self) -> Any:
        """One of its own, so that two models' words do not mix. Jieba shares only those of frequency 0."""
        shared = _plain_segmenter()
        if not self._entries:
            return shared
        segmenter = type(shared)()
        segmenter.FREQ, segmenter.total, segmenter.initialized = dict(shared.FREQ), shared.total, True
        segmenter.load_userdict(io.StringIO("\n".join(self._entries)))
        return segmenter


@cache
def _plain_segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):  # of its old escapes and its use of pkg_resources
        import jieba

    # `initialize` would print, and trust a cache file in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


def _read_dictionaries(path: Path) -> list[str]:
    lines = []
    for file in sorted(own for own in path.glob("[!.]*") if own.is_file()) if path.is_dir() else [path]:
        try:
            lines += file.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise UserError(
                f"Cannot read JiebaTokenizer's dictionary_path {file}: {error.strerror}."
            ) from None
        except UnicodeDecodeError:
            raise UserError(f"The dictionary {file} is not UTF-8; save it in that encoding.") from None
    return [line.strip() for line in lines if line.strip()]
