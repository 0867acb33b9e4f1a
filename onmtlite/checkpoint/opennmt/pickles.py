"""Opening what OpenNMT-py pickled, with torch's restricted loader and none of the classes that it names."""

import re
import warnings
import zipfile
from typing import Any

import torch

from onmtlite.errors import UserError
from onmtlite.io.container import Damaged
from onmtlite.io.storage import local_path

_NAMES_BY_MODULE = {
    "argparse": "Namespace",
    "functools": "partial",
    "onmt.inputters.audio_dataset": "AudioSeqField",
    "onmt.inputters.image_dataset": "batch_img",
    "onmt.inputters.inputter": "AlignField make_src make_tgt parse_align_idx",
    "onmt.inputters.text_dataset": "TextMultiField _feature_tokenize",
    "onmt.inputters.vec_dataset": "VecSeqField",
    "torchtext.data.field": "Field RawField",
    "torchtext.data.utils": "_split_tokenizer",
    "torchtext.vocab": "Vocab",
}


class StandIn:
    """Whichever of those classes or functions the file asks for. It only keeps the data that it is given."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


def load_pickle(path: str) -> Any:
    stand_ins: list[Any] = [
        (StandIn, f"{module}.{name}") for module, names in _NAMES_BY_MODULE.items() for name in names.split()
    ]
    file = local_path(path)
    try:
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            # Mapped, the optimizer state is never read. Files from before torch 1.6 cannot be mapped.
            return torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except Exception as error:  # a malformed pickle can raise nearly anything
        if stranger := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} was written by torch.save, but asks for {stranger[1]}, which is no part of a "
                "checkpoint of OpenNMT-py 1 to 3. Nothing in it was run."
            ) from None
        raise Damaged(f"{path} is cut short, damaged or not a checkpoint of OpenNMT-py.") from None
