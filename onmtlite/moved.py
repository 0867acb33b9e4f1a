"""Modules of earlier releases that now live elsewhere. Importing the old path gives the new module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Paths are under `onmtlite`.
MODULES = {
    "aligned": "data.aligned",
    "api.results": "api.translation",
    "cli.serve_translation": "cli.serve",
    "container": "io.container",
    "data.alignments": "data.corpora.chunks",
    "data.corpora.opening": "data.corpora.sources",
    "data.corpora.sampling": "data.corpora.vocab_builder",
    "data.encoding": "data.corpora.chunks",
    "data.lexicon_builder": "data.corpora.vocabularies",
    "data.media.base": "data.media.source",
    "data.prepared_pools": "data.corpora.mixture",
    "data.preprocessor": "data.preprocessing",
    "data.tally": "data.corpora.stats",
    "data.vocab_sizes": "data.corpora.vocabularies",
    "data.piece_sampling": "data.subword_sampling",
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
    "nlu.learning.blocks": "nlu.learning.features",
    "nlu.learning.fitting": "nlu.learning.training",
    "nlu.learning.pieces": "nlu.learning.subtokens",
    "nlu.learning.probabilities": "nlu.learning.numerics",
    "nlu.learning.sparse": "nlu.learning.features",
    "nlu.learning.svm": "nlu.learning.linear_svm",
    "nlu.parse_result": "nlu.interpreter",
    "nlu.payloads": "nlu.interpreter",
    "nlu.store.remote": "nlu.store.locations",
    "processes": "runtime.processes",
    "search.top_k": "search.choosing",
    "serving.bodies": "serving.app",
    "serving.meters": "serving.guard",
    "serving.refusal": "serving.guard",
    "serving.translation_routes": "serving.translation_app",
    "storage": "io.storage",
    "streams": "runtime.streams",
    "training.parallel.replica": "training.parallel.gradient_sync",
    "training.parallel.team": "training.parallel.process_group",
    "training.plan": "training.spec",
    "training.precision": "training.step",
    "training.pretrained": "training.weights",
    "training.side_by_side": "training.step",
    "training.stopping": "training.validation",
    "training.trainer": "training.loop",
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
