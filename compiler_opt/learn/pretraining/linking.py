"""Gives a project that has no link of its own that of a program, or of a shared library."""

from __future__ import annotations

import dataclasses

import msgspec

from compiler_opt.corpus.format import Project
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.link.partial import PARTIAL_PROGRAM, partial_link
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Lto, Module, lto_flags

_UNUSED_EVERY = 3  # a program leaves about one function in three of a library's interface unused
_MAIN = {"main", "__main_argc_argv"}  # the second is its name in Wasm
_ELF = ("--gc-sections", "--icf=all", *PARTIAL_PROGRAM)
_HOSTED = ("--eh-frame-hdr", "--hash-style=gnu")
_WASM = ("-m", "wasm32", "--no-entry", "--allow-undefined", "--allow-multiple-definition")


def linked(llvm: Llvm, project: Project, name: str, lto: Lto, library: bool) -> Project:
    """`project` under `name`, with a link by lld that discards unused code and folds equal code.

    No system library takes part. A project without `main` is linked as a program that uses most of
    its interface.
    """
    triple = cc1.values(project.modules[0].arguments, "-triple")[-1]
    if library:
        flags = [*_ELF, *_HOSTED, "-shared"]
    elif triple.startswith("wasm"):
        flags = [*_WASM, *(f"--export={root}" for root in _roots(llvm, project))]
    else:
        flags = [*_ELF, "-e0", *((*_HOSTED, "-pie") if "linux" in triple else ("-static",))]
        flags += [f"--undefined={root}" for root in _roots(llvm, project)]
    modules = tuple(_before_link(module, lto) for module in project.modules)
    link = partial_link(name, [m.name for m in modules], "none" if "wasm" in triple else "all")
    flags += lto_flags(modules[0].arguments) if lto else []
    arguments = (*flags, *(path for path, _ in link.inputs))
    link = msgspec.structs.replace(link, estimate=None, lto=bool(lto), arguments=arguments)
    return Project(name, modules, (link,))


def _before_link(module: Module, lto: Lto) -> Module:
    if lto is None:
        return module
    arguments = cc1.for_ir((*module.arguments, f"-flto={lto}", "-flto-unit"), pre_link=True)
    return dataclasses.replace(module, arguments=arguments, pre_link=lto)


def _roots(llvm: Llvm, project: Project) -> list[str]:
    """`main`, or else a fixed choice among the functions that no other module refers to."""
    paths = [module.bitcode for module in project.modules]
    command = [str(llvm.tool("llvm-nm")), "--extern-only", "--portability", *map(str, paths)]
    lines = process.output_of(command, f"list the symbols of {project.name}").splitlines()
    symbols = [line.split()[:2] for line in lines if not line.endswith(":")]
    defined, imported = ({s[0] for s in symbols if s[1:] == [kind]} for kind in "TU")
    interface = {name for name in defined - imported if name_key(name) % _UNUSED_EVERY}
    return sorted(defined & _MAIN or interface)
