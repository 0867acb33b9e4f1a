"""The convolutional decoder: causal gated convolutions, each followed by attention to the source."""

from dataclasses import dataclass

from torch import Tensor, nn

from onmtlite.batch import Decoded, Layout, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.convolution import ConvolutionOptions, GatedConvolution, Window
from onmtlite.models.layers.coverage import CoverageOptions
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.norm import layer_norm
from onmtlite.models.shared_options import DecoderStackOptions
from onmtlite.models.transformer.attention import PaddedAttention
from onmtlite.models.transformer.block import SourceAttention
from onmtlite.models.transformer.cache import CachedAttention
from onmtlite.models.transformer.config import TransformerDecoderOptions
from onmtlite.registry import decoders


@dataclass
class CnnState:
    cache: CachedAttention
    pasts: list[Tensor]  # each layer's last inputs [R, kernel - 1, D], so a step never recomputes the prefix
    wants_attention: bool

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.pasts = [past[rows] for past in self.pasts]
        self.cache.select(rows, sentences)


class CnnLayer(nn.Module):
    def __init__(self, options: ConvolutionOptions, memory_size: int, coverage: bool) -> None:
        super().__init__()
        self.convolution = GatedConvolution(options)
        one_head = TransformerDecoderOptions(
            dec_hid_size=options.width, heads=1, dropout=options.dropout, attention_dropout=0
        )
        self.attention = SourceAttention(one_head, memory_size, coverage)


@decoders.register("cnn")
class CnnDecoder(Decoder):
    """Its attention, when asked for, is the last layer's."""

    class Options(Decoder.Options, DecoderStackOptions, ConvolutionOptions, CoverageOptions):
        pass

    def __init__(self, options: Options, input_size: int, memory: MemoryShape) -> None:
        super().__init__(output_size=options.width)
        self.kernel = options.cnn_kernel_width
        self.resize = resize(input_size, options.width)
        self._layers = [
            CnnLayer(options, memory.size, options.coverage_attn and number == options.depth - 1)
            for number in range(options.depth)
        ]
        self.layers = nn.ModuleList(self._layers)
        self.norm = layer_norm(options.width)

    def prepare(self, tgt: Layout, src: Layout, is_half: bool) -> None:
        tgt.derived(Window, self.kernel, self.kernel - 1)
        for layout in (tgt, src):
            PaddedAttention.prepare(layout, heads=1)

    def start(self, memory: Memory, attention: bool = False) -> CnnState:
        nothing = memory.states.new_zeros(memory.layout.sequences, self.kernel - 1, self.output_size)
        cache = CachedAttention(memory, [layer.attention for layer in self._layers])
        return CnnState(cache, [nothing] * len(self._layers), attention)

    def forward(self, tgt: Packed, state: CnnState) -> Decoded:
        window = tgt.layout.derived(Window, self.kernel, self.kernel - 1)
        x, padded = self.resize(tgt.data), PaddedAttention(tgt.layout, 1, True, state.cache.memory)
        for layer in self._layers:
            x, weights = layer.attention(layer.convolution(x, window), padded, state.wants_attention)
        return Decoded(self.norm(x), None if weights is None else weights[:, 0])

    def step(self, x: Tensor, state: CnnState) -> Decoded:
        x = self.resize(x)
        for number, layer in enumerate(self._layers):
            x, state.pasts[number] = layer.convolution.step(x, state.pasts[number])
            x, weights = layer.attention(x, state.cache, state.wants_attention)
        return Decoded(self.norm(x), None if weights is None else weights[:, 0])
