"""Reads the members of a static library, in the format of GNU ar."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

REGULAR, THIN = b"!<arch>\n", b"!<thin>\n"

_HEADER = 60


def members(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Each member's name and contents. A thin archive has paths, and no contents.

    Raises ValueError if the archive is damaged.
    """
    at, long_names = len(REGULAR), b""
    while at < len(data):
        header = data[at : at + _HEADER]
        name, size = header[:16].rstrip(), int(header[48:58])
        table = name in (b"/", b"//", b"/SYM64/")
        size = size if table or not data.startswith(THIN) else 0
        contents = data[at + _HEADER : at + _HEADER + size]
        if header[58:] != b"`\n" or len(contents) != size:
            raise ValueError("it is truncated or damaged")
        at += _HEADER + size + size % 2
        if name == b"//":
            long_names = contents
        elif not table:
            if name.startswith(b"/"):
                name = long_names[int(re.split(rb"\D", name[1:])[0]) :].split(b"\n", 1)[0]
            yield os.fsdecode(name.removesuffix(b"/")), contents
