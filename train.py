#!/usr/bin/env python
"""The same as `onmtlite train`; run it with -h for the options."""

import sys

from onmtlite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
