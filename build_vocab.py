#!/usr/bin/env python
"""The same as `onmtlite build_vocab`; run it with -h for the options."""

import sys

from onmtlite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["build_vocab", *sys.argv[1:]]))
