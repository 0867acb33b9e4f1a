"""The same as `onmtlite average_models`; run it with -h for the options."""

from onmtlite.cli.programs import average_models

if __name__ == "__main__":
    raise SystemExit(average_models())
