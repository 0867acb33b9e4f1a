"""Options that several kinds of component read."""

from typing import Annotated

from pydantic import Field, field_validator

from onmtlite.options import ADJUSTABLE, Options

__all__ = ["DecoderStackOptions", "DropoutOptions", "EncoderStackOptions"]


class DropoutOptions(Options):
    """Size and dropout."""

    dropout: Annotated[float, ADJUSTABLE] = Field(0.3, ge=0, lt=1, description="Dropout on activations.")


class StackOptions(DropoutOptions):
    """Size and dropout."""

    layers: int = Field(-1, description="If positive, overrides -enc_layers and -dec_layers.")
    hidden_size: int = Field(-1, description="If positive, overrides -enc_hid_size and -dec_hid_size.")

    @field_validator("layers", "hidden_size")
    @classmethod
    def _positive_or_unset(cls, value: int) -> int:
        if value < 1 and value != -1:
            raise ValueError("give a positive number, or -1 to set each side on its own")
        return value

    @property
    def depth(self) -> int:
        raise NotImplementedError

    @property
    def width(self) -> int:
        raise NotImplementedError


class EncoderStackOptions(StackOptions):
    """Size and dropout."""

    enc_layers: int = Field(2, gt=0, description="Encoder layers.")
    enc_hid_size: int = Field(500, gt=0, description="Encoder width.")

    @property
    def depth(self) -> int:
        return self.layers if self.layers > 0 else self.enc_layers

    @property
    def width(self) -> int:
        return self.hidden_size if self.hidden_size > 0 else self.enc_hid_size


class DecoderStackOptions(StackOptions):
    """Size and dropout."""

    dec_layers: int = Field(2, gt=0, description="Decoder layers.")
    dec_hid_size: int = Field(500, gt=0, description="Decoder width.")

    @property
    def depth(self) -> int:
        return self.layers if self.layers > 0 else self.dec_layers

    @property
    def width(self) -> int:
        return self.hidden_size if self.hidden_size > 0 else self.dec_hid_size
