"""The kinds of component, by what they give a message. `required_components` names them."""

from pydantic import Field

from onmtlite.nlu.component import Component


class Tokenizer(Component):
    """Sets `text_tokens`. A pipeline has at most one."""


class Featurizer(Component):
    """Appends one `Features` to `message.features`, with its alias as the origin."""

    class Options(Component.Options):
        alias: str | None = Field(None, description="Its name in a later component's `featurizers`.")

    @property
    def alias(self) -> str:
        return self.options.alias or self.name


class SparseFeaturizer(Featurizer):
    """Gives CSR matrices."""


class DenseFeaturizer(Featurizer):
    """Gives NumPy arrays."""


class IntentClassifier(Component):
    """Sets `intent` and usually `intent_ranking`, with `add_to_output=True`."""


class EntityExtractor(Component):
    """Extends `entities`; each has the component's name as `extractor`. The interpreter removes repeats."""
