"""Write a checkpoint's word vectors as src_embeddings.txt and tgt_embeddings.txt, in GloVe's format."""

import argparse

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.cli.main import run_tool
from onmtlite.data.lexicon import Side
from onmtlite.data.word_vectors import write_word_vectors
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.registry import load_plugins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-model", "--model", required=True, help="a checkpoint, or a -save_model prefix")
    parser.add_argument("-output_dir", "--output_dir", default=".", help="default: the working directory")
    parser.add_argument("-plugins", "--plugins", nargs="+", default=[], help="as for train.py")
    arguments = parser.parse_args()
    load_plugins(arguments.plugins)
    checkpoint = Checkpoint.open(find_checkpoint(arguments.model))
    model = checkpoint.restore_model()
    for name, side in (("src", checkpoint.lexicon.src), ("tgt", checkpoint.lexicon.tgt)):
        if isinstance(side, Side):
            table = model.get_parameter(f"{name}_embeddings.words.weight").detach().numpy()
            write_word_vectors(f"{arguments.output_dir}/{name}_embeddings.txt", side.vocab, table)


if __name__ == "__main__":
    raise SystemExit(run_tool(main))
