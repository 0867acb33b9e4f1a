"""The convolutional decoder: causal gated convolutions, each followed by attention to the source."""

from dataclasses import dataclass

from torch import Tensor, nn

from onmtlite.batch import Decoded, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.convolution import ConvolutionOptions, GatedConvolution, Window
from onmtlite.models.layers.coverage import CoverageOptions
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.multi_head import HeadLayout
from onmtlite.models.layers.source_attention import SourceAttention, SourceCache
from onmtlite.models.layers.transformer import AttentionShape, layer_norm
from onmtlite.models.shared_options import DecoderStackOptions
from onmtlite.registry import decoders


@dataclass
class CnnState:
    sources: list[SourceCache]
    pasts: list[Tensor]  # each layer's last inputs [R, kernel - 1, D], so a step never recomputes the prefix
    wants_attention: bool

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.pasts = [past[rows] for past in self.pasts]
        for source in self.sources:
            source.select(rows, sentences)


class CnnLayer(nn.Module):
    def __init__(self, options: ConvolutionOptions, memory_size: int, coverage: bool) -> None:
        super().__init__()
        self.convolution = GatedConvolution(options)
        self.attention = SourceAttention(
            AttentionShape(options.width, dropout=options.dropout), memory_size, coverage
        )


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

    def start(self, memory: Memory, attention: bool = False) -> CnnState:
        head = HeadLayout(memory.layout, 1)
        nothing = memory.states.new_zeros(memory.layout.sequences, self.kernel - 1, self.output_size)
        sources = [layer.attention.start(memory, head) for layer in self._layers]
        return CnnState(sources, [nothing] * len(sources), attention)

    def forward(self, tgt: Packed, state: CnnState) -> Decoded:
        window, head = Window(tgt.layout, self.kernel, before=self.kernel - 1), HeadLayout(tgt.layout, 1)
        x = self.resize(tgt.data)
        for layer, source in zip(self._layers, state.sources, strict=True):
            x, attention = layer.attention(layer.convolution(x, window), head, source, state.wants_attention)
        return Decoded(self.norm(x), None if attention is None else tgt.layout.pack(attention[:, 0]))

    def step(self, x: Tensor, state: CnnState) -> Decoded:
        x = self.resize(x)
        for number, layer in enumerate(self._layers):
            x, state.pasts[number] = layer.convolution.step(x, state.pasts[number])
            x, attention = layer.attention(x, None, state.sources[number], state.wants_attention)
        return Decoded(self.norm(x), None if attention is None else attention[:, 0].flatten(0, 1))
