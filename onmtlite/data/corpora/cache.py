"""Prepared data as a cache of the corpus pipeline: one pass over the text, written as shards."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.reader import ThreadOptions, read_in_order
from onmtlite.data.corpora.sources import Corpora
from onmtlite.data.corpora.stats import CorpusStats, log_notes
from onmtlite.data.corpora.vocabularies import LexiconBuilder
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import shards_folder, vocab_path, write_manifest
from onmtlite.data.shards import ShardWriter
from onmtlite.io.container import Header
from onmtlite.io.storage import is_url

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheWriter:
    prefix: str
    threads: ThreadOptions
    plugins: Sequence[str]
    report_every: int = 100_000

    def write(self, corpora: Corpora, source: Lexicon | LexiconBuilder, recipe: Header | None) -> Lexicon:
        """Earlier output is replaced only once the new output is whole."""
        folder = Path(shards_folder(self.prefix))
        with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
            staged = Path(scratch, "shards")
            staged.mkdir()
            lexicon = self._fill(staged, corpora, source, recipe)
            lexicon.save(f"{scratch}/vocab")
            if os.path.lexists(folder):  # first, so that old shards never meet the new vocabulary
                folder.rename(Path(scratch, "replaced"))
            os.replace(f"{scratch}/vocab", vocab_path(self.prefix))
            staged.rename(folder)
        return lexicon

    def _fill(
        self, folder: Path, corpora: Corpora, source: Lexicon | LexiconBuilder, recipe: Header | None
    ) -> Lexicon:
        train = CorpusStats("train")
        splits = {train: corpora.train}
        if corpora.valid:
            splits[CorpusStats("valid", train.table)] = corpora.valid
        manifest: Header = {"recipe": recipe, "is_reused": isinstance(source, Lexicon), "valid": []}
        for stats, pipelines in splits.items():
            manifest[stats.split] = self._write_shards(folder, pipelines, stats)
        notes = log_notes(note for stats in splits for note in (*stats.pair_notes(), *stats.leak_notes()))
        lexicon = source if isinstance(source, Lexicon) else source.build(train.token_counts)
        manifest["notes"] = notes + log_notes(note for stats in splits for note in stats.token_notes(lexicon))
        if corpora.is_block:
            kept = {shard["corpus"] for shard in manifest["train"]}
            manifest["weights"] = {own.name: own.corpus.weight for own in corpora.train if own.name in kept}
        if media := corpora.train[0].media:
            manifest["src_dir"] = media.folder if is_url(media.folder) else os.path.abspath(media.folder)
        write_manifest(folder, manifest, list(train.table))
        return lexicon

    def _write_shards(self, folder: Path, pipelines: Sequence[Pipeline], stats: CorpusStats) -> list[Header]:
        shards: list[Header] = []
        chunks = read_in_order(pipelines, self.threads.num_threads, self.plugins)
        for pipeline, own in groupby(chunks, key=lambda pair: pair[0]):
            writer = ShardWriter(folder, f"{stats.split}.{len(shards)}", pipeline.files, pipeline.name)
            for _, chunk in own:
                reports = stats.seen // self.report_every
                writer.add(chunk.line_numbers, stats.add(pipeline, chunk))
                if stats.seen // self.report_every > reports:
                    logger.info("%s: read %d pairs", stats.split, stats.seen)
            shards.append(writer.describe())
        stats.require_pairs()
        return [shard for shard in shards if shard["examples"]]
