"""The convolutional encoder."""

from torch import nn

from onmtlite.batch import Layout, Memory, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.layers.convolution import ConvolutionOptions, GatedConvolution, Window
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.norm import layer_norm
from onmtlite.models.shared_options import EncoderStackOptions
from onmtlite.registry import encoders


@encoders.register("cnn")
class CnnEncoder(Encoder):
    class Options(Encoder.Options, EncoderStackOptions, ConvolutionOptions):
        pass

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(output_size=options.width)
        self.kernel = options.cnn_kernel_width
        self.resize = resize(input_size, options.width)
        self.layers = nn.ModuleList(GatedConvolution(options) for _ in range(options.depth))
        self.norm = layer_norm(options.width)

    def prepare(self, src: Layout, is_half: bool) -> None:
        src.derived(Window, self.kernel, self.kernel // 2)

    def forward(self, src: Packed) -> Memory:
        window = src.layout.derived(Window, self.kernel, self.kernel // 2)
        x = self.resize(src.data)
        for layer in self.layers:
            x = layer(x, window)
        return Memory(self.norm(x), src.layout)
