"""Tags such as <2de>, with which a line's author steers a model, and telling when one is mistyped."""

import re

from onmtlite.data.features import SEPARATOR
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.affixes import Prefix
from onmtlite.vocab import Vocab

_CUSTOMARY = re.compile(r"<2[\w-]+>|>>[\w-]+<<|__[\w-]+__")  # a corpus may have had these in its text
_BRACKETED = re.compile(r"([\W_]+2?)[^\W_].*?([\W_]+)")


class Tags:
    def __init__(self, tokenizer: Tokenizer, vocab: Vocab) -> None:
        if step := tokenizer.pretrained:
            found = list(step.tags) if step.reads_typed_tags else []
        else:
            found = [tag for own in tokenizer.steps if isinstance(own, Prefix) for tag in own.first_tokens()]
            found += filter(_CUSTOMARY.fullmatch, vocab.words)
        self.known = tuple(sorted(set(found)))
        self._lower, self._needs_space = tokenizer.lower, not tokenizer.is_pretrained
        brackets = {match.groups() for match in map(_BRACKETED.fullmatch, self.known) if match}
        shapes = [rf"{re.escape(left)} ?[\w-]+ ?{re.escape(right)}" for left, right in sorted(brackets)]
        self._shape = re.compile("|".join(shapes)) if shapes else None

    def mistyped(self, line: str) -> str | None:
        """A tag that the model lacks, or one of its own that runs into the next word."""
        line = line.lstrip()
        if not (self._shape and (match := self._shape.match(line))):
            return None
        is_known = (match[0].lower() if self._lower else match[0]) in self.known
        stands_alone = line[match.end() : match.end() + 1].strip() in ("", SEPARATOR)
        if is_known:
            return None if stands_alone or not self._needs_space else line.split()[0]
        is_markup = not stands_alone and not _CUSTOMARY.fullmatch(match[0])  # as <b>bold</b>
        return None if is_markup else match[0]
