"""Whether a corpus has the profile that a cold-only policy needs."""

from __future__ import annotations

from collections.abc import Sequence

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.module import Module

# A key of the profile's summary. Bitcode holds such strings as plain bytes.
_SUMMARY_IN_IR = b"DetailedSummary"


def has_profile(module: Module) -> bool:
    """Whether its compile reads a profile, or its IR holds the counts already."""
    return cc1.uses_profile(module.arguments) or _SUMMARY_IN_IR in module.bitcode.read_bytes()


def require_profile(projects: Sequence[Project]) -> None:
    """Raises CompilerOptError unless some module has a profile."""
    if not any(has_profile(module) for project in projects for module in project.modules):
        names = ", ".join(project.name for project in projects)
        raise CompilerOptError(
            f"no module of {names} is compiled with a profile\n"
            "A cold-only policy decides only in functions that a profile shows to be cold.",
            "build with clang and -fprofile-use=FILE or -fprofile-sample-use=FILE, and extract "
            "again; or use a policy without --cold-only",
        )
