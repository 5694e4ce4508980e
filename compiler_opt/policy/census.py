"""Whole-program facts about shared functions, which a single compile cannot see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Zero means "not known": the plugin then uses what the module itself shows.
FACTS = np.dtype(
    [
        ("key", "<u8"),  # of the name
        ("modules", "<u2"),  # how many define it
        ("calls", "<u2"),  # call sites in the program, counting each shared caller once
        ("pinned", "<u2"),  # 1 if it stays even when every call is inlined
        ("fold_class", "<u2"),  # how many functions the linker folds it with, itself included
    ]
)


@dataclass(frozen=True, eq=False)
class Census:
    programs: tuple[NDArray[Any], ...] = ()  # a table of FACTS each, sorted by key
    sources: Mapping[str, int] = field(default_factory=dict)  # source path -> its program
