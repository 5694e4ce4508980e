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

    # Built-in groups to add to the extended set.
    optional: tuple[Literal["callee_opcodes", "names"], ...] = ()
    plugin: tuple[str, ...] = ()  # spec lines of the features that `Plugin.sources` compute
    clang: tuple[str, ...] = ()  # spec lines of the features that a patched clang sends
    without: tuple[str, ...] = ()  # features to leave out

    def __post_init__(self) -> None:
        for line in (*self.plugin, *self.clang):
            if not SPEC_LINE.fullmatch(line):
                raise CompilerOptError(
                    f"Features.{'plugin' if line in self.plugin else 'clang'} cannot hold {line!r}",
                    "give a list such as ['depth', 'heat float32', 'kinds int64[8]']",
                )
