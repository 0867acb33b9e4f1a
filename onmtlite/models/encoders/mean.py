"""An encoder without weights: the embeddings are the memory, and their mean is the last state."""

from onmtlite.batch import Memory, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.registry import encoders


@encoders.register("mean")
class MeanEncoder(Encoder):
    def __init__(self, options: Encoder.Options, input_size: int) -> None:
        super().__init__(output_size=input_size, final_parts=1, final_layers=1)

    def forward(self, src: Packed) -> Memory:
        return Memory(src.data, src.layout, (src.layout.mean(src.data)[None],))
