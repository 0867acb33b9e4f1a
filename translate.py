#!/usr/bin/env python
"""The same as `onmtlite translate`; run it with -h for the options."""

import sys

from onmtlite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["translate", *sys.argv[1:]]))
