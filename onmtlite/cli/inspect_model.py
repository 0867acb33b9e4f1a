"""`onmtlite inspect`."""

import json
import os
import sys
from typing import Any, Literal

import yaml
from pydantic import Field

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.summary import summarise, summarise_lexicon
from onmtlite.data.lexicon import VOCABULARY, Lexicon
from onmtlite.io import container
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.hub import is_ctranslate2_folder, is_pretrained
from onmtlite.io.storage import local_path
from onmtlite.nlu.store.model_file import NLU_MODEL, StoredModel
from onmtlite.options import Config, Options


class InspectOptions(Options):
    """File."""

    model: str = Field(
        description="A checkpoint, a -save_model prefix, a pretrained model, a .vocab.pt or an NLU model."
    )
    format: Literal["text", "json"] = Field("text", description="Of the report, on standard output.")


OPTIONS = (InspectOptions,)


class _Dumper(yaml.SafeDumper):
    """A line for each option, list or validation."""

    def represent_list(self, items: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict) for item in items)
        node = self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)
        for item in node.value:
            item.flow_style = True
        return node


_Dumper.add_representer(list, _Dumper.represent_list)


def run(config: Config) -> None:
    options = config.read(InspectOptions)
    report = _report(find_checkpoint(options.model))
    as_json = json.dumps(report, indent=2)
    if options.format == "json":
        print(as_json)
    else:
        yaml.dump(json.loads(as_json), sys.stdout, _Dumper, sort_keys=False, allow_unicode=True, width=110)


def _report(path: str) -> dict[str, Any]:
    if is_pretrained(path) or is_ctranslate2_folder(path):
        return {"file": path, "kind": "pretrained model", **summarise(Checkpoint.open(path))}
    header = (
        {"kind": "checkpoint of OpenNMT-py"} if container.is_torch_save(path) else container.read_header(path)
    )
    report = {"file": path, "bytes": os.path.getsize(local_path(path))}
    report |= {name: header[name] for name in ("kind", "version", "written_by") if name in header}
    if header.get("kind") == VOCABULARY.kind:
        report |= summarise_lexicon(Lexicon.load(path))
    elif header.get("kind") == NLU_MODEL.kind:
        model = StoredModel.open(path)
        report |= {"model_id": model.fingerprint.model_id, "has_training_data": model.has_training_data}
        report |= {"language": model.config.language, "pipeline": header["pipeline"], **model.labels}
    else:
        report |= summarise(Checkpoint.open(path))
    return report
