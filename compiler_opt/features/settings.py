"""The gin settings that change which features a new policy has."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from compiler_opt.errors import CompilerOptError
from compiler_opt.hyperparameters import configurable

DTYPES = (
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64"),
)
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
# A name, then optionally a dtype and a width: 'depth', 'heat float32', 'kinds int64[8]'.
SPEC_LINE = re.compile(
    rf"\s*({NAME.pattern})(?:\s+({'|'.join(DTYPES)}))?\s*(?:\[([1-9][0-9]{{0,3}})\])?\s*"
)


@configurable("Features")
@dataclass(frozen=True)
class FeatureSettings:
    """Which features a new policy has."""

    optional: tuple[Literal["callee_opcodes", "names"], ...] = ()  # to add to the extended set
    plugin: tuple[str, ...] = ()  # spec lines of what `Plugin.sources` compute; extended set
    clang: tuple[str, ...] = ()  # spec lines of what a patched clang sends; both sets
    without: tuple[str, ...] = ()  # names to leave out of both sets

    def __post_init__(self) -> None:
        for line in (*self.plugin, *self.clang):
            if not SPEC_LINE.fullmatch(line):
                raise CompilerOptError(
                    f"Features.{'plugin' if line in self.plugin else 'clang'} cannot hold {line!r}",
                    "give a list such as ['depth', 'heat float32', 'kinds int64[8]']",
                )
