"""What NLU needs of a Rasa domain: its intents, and the responses of retrieval intents."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from onmtlite.errors import UserError
from onmtlite.nlu.formats import yaml_format
from onmtlite.nlu.formats.reading import PathLike, files_in, suffix_format
from onmtlite.nlu.formats.text import read_text
from onmtlite.nlu.training_data import TrainingData
from onmtlite.options import yaml_nodes


@dataclass
class Domain:
    intents: dict[str, str] = field(default_factory=dict)  # each with its place
    responses: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def added_to(self, data: TrainingData) -> TrainingData:
        return replace(data, responses=data.responses | self.responses)


def load_domain(path: PathLike) -> Domain:
    """From a file, or from the YAML files of a folder."""
    domain, is_domain = Domain(), False
    for file in files_in([os.fspath(path)]):
        if os.path.isdir(path) and suffix_format(file) != "yaml":
            continue
        sections = yaml_nodes.parse(read_text(file), file).keywords("a domain")
        is_domain |= "nlu" not in sections and "pipeline" not in sections
        for item in sections["intents"].items("intents") if "intents" in sections else []:
            names = item.content if isinstance(item.content, dict) else [item.text("an intent")]
            domain.intents |= dict.fromkeys(list(names)[:1], item.place)
        if "responses" in sections:
            section = sections["responses"]
            retrieved = {name: node for name, node in section.mapping("responses").items() if "/" in name}
            domain.responses |= yaml_format.read_responses(replace(section, content=retrieved))
    if not is_domain:
        raise UserError(f"There is no domain in {path}.")
    return domain
