"""The same as `onmtlite release_model`; run it with -h for the options."""

from onmtlite.cli.programs import release_model

if __name__ == "__main__":
    raise SystemExit(release_model())
