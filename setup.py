"""Ship configs/ as onmtlite/examples. pyproject.toml can find packages or list them, but not both."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["onmtlite*"]), "onmtlite.examples"],
    package_dir={"onmtlite.examples": "configs"},
    package_data={
        "onmtlite": ["py.typed", "api/catalog.json", "serving/page/*", "options/presets/*.yaml"],
        "onmtlite.runtime.kernels": ["*.c", "*.h"],
        "onmtlite.examples": ["**/*"],
    },
)
