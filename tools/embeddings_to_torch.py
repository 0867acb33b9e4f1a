"""Turn GloVe, word2vec or fastText text files into tables for -pre_word_vecs_enc and -pre_word_vecs_dec."""

import argparse

import torch

from onmtlite.cli.main import run_tool
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.word_vectors import read_word_vectors
from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-emb_file_both", "--emb_file_both", "-emb_file", help="vectors for both sides")
    parser.add_argument("-emb_file_enc", "--emb_file_enc", help="vectors for the source")
    parser.add_argument("-emb_file_dec", "--emb_file_dec", help="vectors for the target")
    parser.add_argument("-dict_file", "--dict_file", required=True, help="PREFIX.vocab.pt, or a checkpoint")
    parser.add_argument("-output_file", "--output_file", required=True, help="gets .enc.pt and .dec.pt added")
    parser.add_argument("-skip_lines", "--skip_lines", type=int, default=0, help="lines to pass over first")
    parser.add_argument("-type", "--type", help="no effect: a header line is recognised")
    arguments = parser.parse_args()
    if bool(arguments.emb_file_both) == bool(arguments.emb_file_enc or arguments.emb_file_dec):
        parser.error("give either -emb_file_both, or -emb_file_enc and -emb_file_dec")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    lexicon = Lexicon.load(arguments.dict_file)
    for name, side in (("enc", lexicon.src), ("dec", lexicon.tgt)):
        if not (path := arguments.emb_file_both or getattr(arguments, f"emb_file_{name}")):
            continue
        if not isinstance(side, Side):
            raise UserError("The source has no words to give vectors to; use -emb_file_dec alone.")
        table = read_word_vectors(path, [side.vocab], max(arguments.skip_lines, 0)).table(side.vocab, name)
        with atomic_path(f"{arguments.output_file}.{name}.pt") as temporary:
            torch.save(torch.from_numpy(table), temporary)


if __name__ == "__main__":
    raise SystemExit(run_tool(main))
