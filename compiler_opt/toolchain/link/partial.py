"""The link that stands in where the build's own is not known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from compiler_opt.toolchain.link.recipe import Link, ModuleObject
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.sizes import wasm_tables
from compiler_opt.toolchain.wasm import Wasm

Icf = Literal["none", "safe", "all"]

# A project need not be a whole program: nothing is collected, and undefined symbols stay so.
PARTIAL_PROGRAM = (
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--no-dependent-libraries",
    "--noinhibit-exec",  # for undefined hidden symbols, and those out of a relocation's reach
)
_FLAGS = ("-static", "-e0", *PARTIAL_PROGRAM)
_WASM_FLAGS = ("--no-entry", "--no-gc-sections", "--allow-undefined", "--no-check-features")
_WASM_ALLOWS_DUPLICATES = 20  # the first LLVM whose wasm-ld has --allow-multiple-definition


def estimated_link(llvm: Llvm, name: str, objects: Mapping[str, bytes], icf: Icf) -> Link:
    """The partial link that suits the format of `objects`, which are given by module."""
    first = next(iter(objects.values()), b"")
    if not first.startswith(wasm_tables.MAGIC):
        return partial_link(name, list(objects), icf)
    link = partial_link(name, list(objects), "none")
    flags = ["-m", Wasm(first).architecture, *_WASM_FLAGS]
    flags += ["--allow-multiple-definition"] if llvm.major >= _WASM_ALLOWS_DUPLICATES else []
    return msgspec.structs.replace(
        link,
        estimate="the code of all modules in one link by wasm-ld, with no library "
        "and no unused code removed",
        arguments=(*flags, *(path for path, _ in link.inputs)),
    )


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
