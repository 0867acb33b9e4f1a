"""Placeholders in the training pairs of a corpus that has few, so that the model learns to place them."""

import logging

from pydantic import Field
from xxhash import xxh3_64_intdigest

from onmtlite.data.transforms.base import PairContext, PairEdit, PairEditor
from onmtlite.data.word_association import WordAssociation
from onmtlite.documents.spans import blanked, find_spans
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

_PLACEHOLDER = "%s"  # `-protect` then shows the model this one for any other
_REPORT_SAMPLE = 2000


@transforms.register("addplaceholders")
class AddPlaceholders(PairEditor):
    """A word and its translation both become a placeholder."""

    class Options(PairEditor.Options):
        """Transforms: teaching placeholders."""

        placeholder_share: float = Field(
            0.1, gt=0, le=0.5, description="addplaceholders changes up to this share of the pairs."
        )

    @classmethod
    def edit(cls, options: Options, context: PairContext) -> PairEdit:
        association = WordAssociation(context.sample())

        def edit(src: str, tgt: str) -> tuple[str, str]:
            # By hash, as the corpus is read several times.
            if xxh3_64_intdigest(f"{src}\0{tgt}".encode()) >= options.placeholder_share * 2**64:
                return src, tgt
            link = association.surest_link(*(blanked(own, find_spans(own)) for own in (src, tgt)))
            if not link:
                return src, tgt
            (start, end), (first, last) = link
            return src[:start] + _PLACEHOLDER + src[end:], tgt[:first] + _PLACEHOLDER + tgt[last:]

        sample = context.sample()[:: len(context.sample()) // _REPORT_SAMPLE + 1]
        if changed := sum(edit(*pair) != pair for pair in sample):
            logger.info(f"addplaceholders changes {changed / len(sample):.0%} of the pairs.")
        else:
            logger.warning("addplaceholders has no effect, as it finds no words that translate each other.")
        return edit
