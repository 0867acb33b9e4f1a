"""`onmtlite demo`."""

import sys

from onmtlite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["demo", *sys.argv[1:]]))
