"""Word features, written `word￨f1￨f2`. A token keeps them attached until it becomes ids."""

from onmtlite.errors import BadLine

SEPARATOR = "￨"  # U+FFE8, as in OpenNMT


def split_token(token: str, features: int) -> list[str]:
    """The word, then its features. For a plain model the separator is text like any other."""
    return token.split(SEPARATOR) if features else [token]


def checked_fields(token: str, features: int) -> list[str]:
    fields = token.split(SEPARATOR)
    if len(fields) == features + 1 and all(fields):
        return fields
    if "|" in token and SEPARATOR not in token:
        raise BadLine(
            f"the token {token} has the ASCII bar, but features are joined by {SEPARATOR} (U+FFE8)."
        )
    raise BadLine(
        f"the token {token} should be a word and {features} feature{'s' * (features > 1)}, joined by "
        f"{SEPARATOR}. For text without features, give preprocess -n_src_feats 0."
    )
