"""The Transformer encoder."""

from torch import Tensor, nn

from onmtlite.batch import Memory, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.multi_head import HeadLayout
from onmtlite.models.layers.positions import rotary_turns
from onmtlite.models.layers.transformer import FeedForward, SelfAttention, TransformerOptions, layer_norm
from onmtlite.models.shared_options import EncoderStackOptions
from onmtlite.registry import encoders


class EncoderLayer(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.self_attention = SelfAttention(options.attention_shape)
        self.feed_forward = FeedForward(options)

    def forward(self, x: Tensor, layout: HeadLayout, bias: Tensor, turns: Tensor | None) -> Tensor:
        return self.feed_forward(self.self_attention(x, layout, bias, turns))


@encoders.register("transformer")
class TransformerEncoder(Encoder):
    class Options(Encoder.Options, EncoderStackOptions, TransformerOptions):
        pass

    needs_positions = True

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(output_size=options.width)
        self.heads = options.heads
        self.rotary_size = options.width // options.heads if options.is_rotary else 0
        self.resize = resize(input_size, options.width)
        self.layers = nn.ModuleList(EncoderLayer(options) for _ in range(options.depth))
        self.norm = layer_norm(options.width, options.layer_norm)

    def forward(self, src: Packed) -> Memory:
        heads = HeadLayout(src.layout, self.heads)
        bias = src.layout.bias[:, None, None]  # [B, 1, 1, S]
        turns = rotary_turns(src.layout.positions, self.rotary_size) if self.rotary_size else None
        x = self.resize(src.data)
        for layer in self.layers:
            x = layer(x, heads, bias, turns)
        return Memory(self.norm(x), src.layout)
