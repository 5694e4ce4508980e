"""The processors whose code clang can make and lld can link."""

from __future__ import annotations

import re

from compiler_opt.errors import CompilerOptError

_MEASURED = re.compile(
    r"x86_64|amd64|i\d86|arm|thumb|aarch64|riscv|mips|powerpc|ppc|s390x|systemz|sparc(64|v9)"
    r"|loongarch|hexagon|avr$|msp430|amdgcn|wasm"
)


def require_processor(triple: str, what: str) -> None:
    """Refuses one such as Xtensa, before any work is spent on it."""
    processor = triple.partition("-")[0]
    if not _MEASURED.match(processor):
        raise CompilerOptError(
            f"{what} is for the processor {processor}, which is not supported: its code cannot be "
            "measured, since LLVM's linker lld does not know it",
            "build for another, such as Arm, RISC-V or x86, or --exclude these units",
        )
