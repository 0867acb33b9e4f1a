"""Modules of earlier releases that now live elsewhere. Importing the old path gives the same names."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Paths are under `onmtlite`.
MODULES = {
    "aligned": "data.aligned",
    "api.results": "api.translation",
    "container": "io.container",
    "data.media.base": "data.media.source",
    "devices": "runtime.devices",
    "files": "io.files",
    "inference.phrase_table": "inference.sentences",
    "inference.streams": "inference.native_engine",
    "memory": "runtime.memory",
    "metrics": "scoring.metrics",
    "models.decoders.transformer": "models.transformer.stack",
    "models.encoders.transformer": "models.transformer.stack",
    "models.layers.average_attention": "models.transformer.block",
    "models.layers.loop_product": "models.layers.loop_matmul",
    "models.layers.multi_head": "models.transformer.attention",
    "models.layers.packed_attention": "models.layers.private_ops",
    "models.layers.products": "models.layers.matmul",
    "models.layers.relative_positions": "models.transformer.positions",
    "models.layers.source_attention": "models.transformer.block",
    "models.layers.transformer": "models.transformer.block",
    "nlu.components.defaults": "nlu.pipeline_config",
    "nlu.components.diet": "nlu.components.neural",
    "nlu.components.jieba_tokenizer": "nlu.components.tokenizers",
    "nlu.components.ranking": "nlu.kinds",
    "nlu.components.regex_extractor": "nlu.components.patterns",
    "nlu.components.regex_featurizer": "nlu.components.patterns",
    "nlu.components.response_selector": "nlu.components.neural",
    "nlu.components.tagging": "nlu.kinds",
    "nlu.composing": "nlu.normalization",
    "nlu.config.classes": "nlu.config.building",
    "nlu.evaluation.scores": "nlu.evaluation.outcomes",
    "nlu.formats.yaml_tree": "options.yaml_nodes",
    "nlu.parse_result": "nlu.interpreter",
    "nlu.payloads": "nlu.interpreter",
    "nlu.store.remote": "nlu.store.locations",
    "processes": "runtime.processes",
    "search.top_k": "search.choosing",
    "storage": "io.storage",
    "streams": "runtime.streams",
    "training.parallel.replica": "training.parallel.gradient_sync",
    "training.plan": "training.spec",
    "training.precision": "training.step",
    "training.pretrained": "training.weights",
    "training.side_by_side": "training.step",
    "training.stopping": "training.validation",
    "training.trainer": "training.loop",
    "training.parallel.team": "training.parallel.process_group",
}


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and path in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(
            f"{__package__}.{MODULES[module.__name__.partition('.')[2]]}"
        )


def keep_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
