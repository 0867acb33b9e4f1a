"""The Transformer encoder."""

from torch import Tensor, nn

from onmtlite.batch import Memory, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.multi_head import HeadLayout
from onmtlite.models.layers.packed_attention import Spans, can_attend_packed
from onmtlite.models.layers.positions import rotary_turns
from onmtlite.models.layers.transformer import FeedForward, SelfAttention, TransformerOptions, layer_norm
from onmtlite.models.shared_options import EncoderStackOptions
from onmtlite.registry import encoders


class EncoderLayer(nn.Module):
    compilable = ("packed",)

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.self_attention = SelfAttention(options.attention_shape)
        self.feed_forward = FeedForward(options)

    def forward(self, x: Tensor, layout: HeadLayout, bias: Tensor, turns: Tensor | None) -> Tensor:
        return self.feed_forward(self.self_attention(x, layout, bias, turns))

    def packed(self, x: Tensor, spans: Spans, turns: Tensor | None) -> Tensor:
        return self.feed_forward.inline(self.self_attention.packed(x, spans, turns, causal=False))


@encoders.register("transformer")
class TransformerEncoder(Encoder):
    class Options(Encoder.Options, EncoderStackOptions, TransformerOptions):
        pass

    needs_positions = True

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(output_size=options.width)
        self.heads = options.heads
        self.head_size, self.is_rotary = options.width // options.heads, options.is_rotary
        self.can_pack = options.can_pack
        self.resize = resize(input_size, options.width)
        self._layers = [EncoderLayer(options) for _ in range(options.depth)]
        self.layers = nn.ModuleList(self._layers)
        self.norm = layer_norm(options.width, options.layer_norm)

    def forward(self, src: Packed) -> Memory:
        turns = rotary_turns(src.layout.positions, self.head_size) if self.is_rotary else None
        x = self.resize(src.data)
        if self.can_pack and can_attend_packed(x, self.head_size):
            spans = Spans.of(src.layout)
            for layer in self._layers:
                x = layer.packed(x, spans, turns)
        else:
            heads, bias = HeadLayout(src.layout, self.heads), src.layout.bias[:, None, None]  # [B, 1, 1, S]
            for layer in self._layers:
                x = layer(x, heads, bias, turns)
        return Memory(self.norm(x), src.layout)
