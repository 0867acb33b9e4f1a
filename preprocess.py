#!/usr/bin/env python
"""The same as `onmtlite preprocess`; run it with -h for the options."""

import sys

from onmtlite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["preprocess", *sys.argv[1:]]))
