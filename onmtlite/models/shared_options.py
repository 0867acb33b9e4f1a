"""Options that several kinds of component read."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from onmtlite.options import ADJUSTABLE, Options

__all__ = ["DecoderStackOptions", "DropoutOptions", "EncoderStackOptions"]

MOST_LAYERS = 1000
WIDEST = 1 << 15


class DropoutOptions(Options):
    """Size and dropout."""

    dropout: Annotated[float, ADJUSTABLE] = Field(0.3, ge=0, lt=1, description="Dropout on activations.")


class BothSidesOptions(DropoutOptions):
    """A field here that is `exclude`d from checkpoints is a short way to set one field for each side."""

    SHORTHANDS: ClassVar = {
        "layers": ("enc_layers", "dec_layers"),
        "hidden_size": ("enc_hid_size", "dec_hid_size"),
        "word_vec_size": ("src_word_vec_size", "tgt_word_vec_size"),
    }

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, values: dict[str, Any]) -> dict[str, Any]:
        for shorthand, sides in cls.SHORTHANDS.items():
            if values.get(shorthand, -1) == 0:
                raise ValueError(f"-{shorthand} must be positive, or -1 to set each side on its own")
            if values.get(shorthand, -1) > 0:
                values = values | {side: values[shorthand] for side in sides if side in cls.model_fields}
        return values


class StackOptions(BothSidesOptions):
    """Size and dropout."""

    layers: int = Field(
        -1, ge=-1, exclude=True, description="If positive, overrides -enc_layers and -dec_layers."
    )
    hidden_size: int = Field(
        -1, ge=-1, exclude=True, description="If positive, overrides -enc_hid_size and -dec_hid_size."
    )

    @property
    def depth(self) -> int:
        raise NotImplementedError

    @property
    def width(self) -> int:
        raise NotImplementedError


class EncoderStackOptions(StackOptions):
    """Size and dropout."""

    enc_layers: int = Field(2, gt=0, le=MOST_LAYERS, description="Encoder layers.")
    enc_hid_size: int = Field(500, gt=0, le=WIDEST, description="Encoder width.")

    @property
    def depth(self) -> int:
        return self.enc_layers

    @property
    def width(self) -> int:
        return self.enc_hid_size


class DecoderStackOptions(StackOptions):
    """Size and dropout."""

    dec_layers: int = Field(2, gt=0, le=MOST_LAYERS, description="Decoder layers.")
    dec_hid_size: int = Field(500, gt=0, le=WIDEST, description="Decoder width.")

    @property
    def depth(self) -> int:
        return self.dec_layers

    @property
    def width(self) -> int:
        return self.dec_hid_size


class InputOptions(BothSidesOptions):
    """Embeddings."""

    word_vec_size: int = Field(
        -1, ge=-1, exclude=True, description="If positive, overrides the two sizes below."
    )
    src_word_vec_size: int = Field(500, gt=0, le=WIDEST, description="Width of source vectors.")
    tgt_word_vec_size: int = Field(500, gt=0, le=WIDEST, description="Width of target word vectors.")
    position_encoding: bool = Field(False, description="Add absolute positions to the embeddings.")

    def vector_size(self, side: str) -> int:
        return getattr(self, f"{side}_word_vec_size")
