"""Write SIGMORPHON 2021's medium-sized grapheme-to-phoneme data as spaced letters and spaced phones.

The data is by the organisers of task 1, from Wiktionary through WikiPron, under CC BY-SA 3.0. The task's
word error rate is the share of wrong outputs, which translate.py reports as "Line error".
"""

import argparse
import sys
import unicodedata
from pathlib import Path
from urllib.request import urlopen

PUBLIC_ADDRESS = "https://raw.githubusercontent.com/sigmorphon/2021-task1/821bcdece5a47820872215969f275004b0abe80c/data/medium"
SPLITS = ("train", "dev", "test")
SPACE = "▁"  # stands for a space inside an entry, as spaces part the letters


def fetch(source: str, name: str) -> str:
    if source.startswith(("http://", "https://")):
        with urlopen(f"{source.rstrip('/')}/{name}", timeout=60) as response:
            return response.read().decode("utf-8")
    return Path(source, name).read_text("utf-8")


def spell(word: str, decompose: bool) -> str:
    return " ".join((unicodedata.normalize("NFD", word) if decompose else word).replace(" ", SPACE))


def prepare(source: str, language: str, folder: Path, decompose: bool) -> None:
    texts = {}
    for split in SPLITS:
        name = f"{language}_{split}.tsv"
        try:
            entries = [line.split("\t") for line in fetch(source, name).rstrip("\n").split("\n")]
        except (OSError, UnicodeDecodeError) as error:
            sys.exit(f"Cannot get {name} from {source}: {error}. --source takes an address or a folder.")
        for number, entry in enumerate(entries, 1):
            if len(entry) != 2 or not all(entry):
                sys.exit(f"Line {number} of {name} is not a word, a tab and its phones.")
        texts[f"{split}.src"] = "".join(f"{spell(word, decompose)}\n" for word, _ in entries)
        texts[f"{split}.tgt"] = "".join(f"{phones}\n" for _, phones in entries)
    (folder / language).mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / language / name).write_text(text, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", nargs="+", default=["fre", "dut", "hun"], help="default: fre dut hun")
    parser.add_argument("--source", default=PUBLIC_ADDRESS, help="an address, or a folder with the TSV files")
    parser.add_argument("--output", type=Path, default=Path("data/sigmorphon"), help="default: %(default)s")
    parser.add_argument("--nfd", action="store_true", help="part the source's letters from their accents")
    arguments = parser.parse_args()
    for language in arguments.languages:
        prepare(arguments.source, language, arguments.output, arguments.nfd)
        print(f"Wrote {arguments.output / language}/{{train,dev,test}}.{{src,tgt}}")


if __name__ == "__main__":
    main()
