"""Score the source itself, or its first sentence, against the references: what a model must beat."""

import argparse
import re

from onmtlite.cli.main import run_tool
from onmtlite.data.aligned import TextOptions, read_aligned
from onmtlite.errors import UserError
from onmtlite.options import Config
from onmtlite.scoring.metrics import corpus_score, rouge_scores
from onmtlite.scoring.tokenizers import BleuOptions

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-src", required=True)
    parser.add_argument("-tgt", required=True)
    parser.add_argument(
        "-first_sentence", action="store_true", help="up to the first . ! or ? before a capital"
    )
    parser.add_argument("-bleu_tokenize", default="auto", help="as for translate.py")
    arguments = parser.parse_args()
    bleu = Config({"bleu_tokenize": arguments.bleu_tokenize}).read(BleuOptions)
    if not (pairs := list(read_aligned(*TextOptions().pair(arguments.src, arguments.tgt)))):
        raise UserError(f"{arguments.src} has no lines.")
    outputs = [_SENTENCE_END.split(src)[0] if arguments.first_sentence else src for src, _ in pairs]
    references = [tgt for _, tgt in pairs]
    for score in (corpus_score("BLEU", outputs, [references], bleu), *rouge_scores(outputs, [references])):
        print(score)


if __name__ == "__main__":
    raise SystemExit(run_tool(main))
