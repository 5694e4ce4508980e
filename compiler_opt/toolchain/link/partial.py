"""The link that stands in where the build's own is not known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from compiler_opt.toolchain.link.recipe import Link, ModuleObject

Icf = Literal["none", "safe", "all"]

# A project need not be a whole program: nothing is collected, and undefined symbols stay so.
PARTIAL_PROGRAM = (
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--no-dependent-libraries",
    "--noinhibit-exec",  # for undefined hidden symbols, and those out of a relocation's reach
)
_FLAGS = ("-static", "-e0", *PARTIAL_PROGRAM)


def partial_link(name: str, module_names: Sequence[str], icf: Icf) -> Link:
    """All these modules in one static link by lld, which keeps every function."""
    inputs = tuple((f"{at}.o", ModuleObject(module)) for at, module in enumerate(module_names))
    return Link(
        artefact=name,
        modules=tuple(module_names),
        folds=icf != "none",
        estimate=f"all modules in one static link by lld with --icf={icf}, with no library "
        "and no unused code removed",
        output="linked",
        arguments=(*_FLAGS, f"--icf={icf}", *(path for path, _ in inputs)),
        inputs=inputs,
    )
