"""Word alignments, written as `i-j` pairs of a source and a target position from 0."""

import re

from onmtlite.errors import BadLine

_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


def parse_links(line: str, src_length: int, tgt_length: int) -> list[tuple[int, int]]:
    links = set()
    for word in line.split():
        if not (link := _LINK.fullmatch(word)):
            raise BadLine(f"expected a link such as 0-2, not {word}.")
        if int(link[1]) >= src_length or int(link[2]) >= tgt_length:
            raise BadLine(f"the link {word} lies outside a pair of {src_length} and {tgt_length} tokens.")
        links.add((int(link[1]), int(link[2])))
    return sorted(links)
