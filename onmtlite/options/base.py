"""The base class of every group of options."""

from pydantic import BaseModel, ConfigDict

# Annotates a model option that leaves the weights' meaning alone, so that a resumed run may change it.
ADJUSTABLE = "adjustable"


class Options(BaseModel):
    """Each field is a flag and a YAML key. A subclass's docstring is its heading in `-h`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    def idle(self) -> set[str]:
        """The fields that the group's other values leave without effect."""
        return set()
