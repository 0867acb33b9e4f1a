"""Put Multi30k English-German where configs/multi30k*.yaml expect it.

Multi30k is by Elliott, Frank, Sima'an and Specia (2016), and is meant for research use.
"""

import argparse
import gzip
import sys
import zlib
from pathlib import Path
from urllib.request import urlopen

PUBLIC_ADDRESS = (
    "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1"
)
# What each form adds to the published names. tok is lower-cased, normalised and tokenised.
FORMS = {"raw": "", "tok": ".lc.norm.tok"}
# Our name for each split, its published name, and its lines.
SPLITS = (("train", "train", 29000), ("val", "val", 1014), ("test2016", "test_2016_flickr", 1000))


def fetch(source: str, names: list[str], compressed: bool) -> bytes:
    """The text under the published name at an address, or under any of the names in a folder."""
    if source.startswith(("http://", "https://")):
        with urlopen(f"{source.rstrip('/')}/{names[0]}{'.gz' * compressed}", timeout=60) as response:
            return gzip.decompress(response.read()) if compressed else response.read()
    for path in (Path(source, name + suffix) for name in names for suffix in (".gz", "")):
        if path.is_file():
            return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    raise FileNotFoundError(f"it holds no {names[-1]} or {names[-1]}.gz")


def prepare(source: str, folder: Path, form: str = "raw") -> None:
    texts = {}
    for split, published, expected in SPLITS:
        for language in ("en", "de"):
            name = f"{split}.{language}"
            names = [f"{published}{FORMS[form]}.{language}", name]
            try:
                lines = fetch(source, names, compressed=form == "raw").rstrip().split(b"\n")
            except (OSError, EOFError, zlib.error) as error:
                sys.exit(f"Cannot get {name} from {source}: {error}. --source takes an address or a folder.")
            if len(lines) != expected:
                sys.exit(f"{name} from {source} has {len(lines)} lines, but Multi30k's has {expected}.")
            texts[name] = b"\n".join(lines) + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--form", choices=FORMS, default="raw", help="tok is the published lower-cased, tokenised text"
    )
    parser.add_argument("--source", help="an address, or a folder with that form's files")
    parser.add_argument("--output", type=Path, help="default: data/multi30k, or data/multi30k-tok")
    arguments = parser.parse_args()
    output = arguments.output or Path("data/multi30k" if arguments.form == "raw" else "data/multi30k-tok")
    prepare(arguments.source or f"{PUBLIC_ADDRESS}/{arguments.form}", output, arguments.form)
    print(f"Wrote {output}/{{train,val,test2016}}.{{en,de}}")


if __name__ == "__main__":
    main()
