"""Users' components that save themselves as in Rasa 2, with `persist` and `load` in place of `state`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from onmtlite.nlu.component import Arrays, Component, Json


def has_them(component: Component) -> bool:
    return hasattr(component, "persist") and hasattr(component, "load")


def state(component: Any) -> tuple[Json, Arrays]:
    with TemporaryDirectory() as folder:
        meta = component.persist(component.name, folder) or {}
        files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
        return meta, {file.relative_to(folder).as_posix(): np.fromfile(file, np.uint8) for file in files}


def restored(blank: Any, meta: Json, files: Arrays) -> Component:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            file = Path(folder, name).resolve()
            file.relative_to(Path(folder).resolve())  # a ValueError for a name that leads outside
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.tobytes())
        component = type(blank).load(blank.component_config | meta, folder, None, None)
    component.language = blank.language
    return component
