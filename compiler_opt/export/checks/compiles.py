"""Clang's side of a check: sample modules, and threads that compile while TensorFlow works."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.format import load_projects
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.export.deployment import native
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import Advisor, Compiled, compile_module
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import Threads
from compiler_opt.toolchain.workers import Workers

Corpora = files.StrPath | Sequence[files.StrPath] | None

CORPUS_MODULES = 4
_SAMPLES = Path(__file__).with_name("samples")
_SAMPLE_FLAGS = ("-cc1", "-Oz", "-fexceptions", "-fcxx-exceptions", "-ffunction-sections")


class Compiles:
    def __init__(
        self, llvm: Llvm, corpus: Corpora, workers: Workers, scratch: Path, threads: Threads
    ) -> None:
        self.llvm, self.scratch = llvm, scratch
        self._limits = workers.limits
        corpora = files.as_list(corpus)
        projects = load_projects(corpora, llvm) if corpora else []
        modules = [module for project in projects for module in project.modules]
        self.has_full_lto = any(module.lto == "full" for module in modules)
        self.modules = [module for module in modules if module.lto != "full"]
        self.corpus_modules = _sample_of(self.modules)
        self.own_modules = [self._own_module(path) for path in sorted(_SAMPLES.glob("*.c*"))]
        self.start = threads.submit

    def compile(self, module: Module, advisor: Advisor) -> Future[Compiled]:
        return self.start(lambda: compile_module(self.llvm, module, advisor, self._limits))

    def _own_module(self, source: Path) -> Module:
        bitcode = self.scratch / f"{source.name}.bc"
        emit = ["-disable-llvm-passes", "-emit-llvm-bc", str(source), "-o", str(bitcode)]
        command = [str(self.llvm.clang), *_SAMPLE_FLAGS, *emit]
        process.output_of(command, f"compile the sample {source.name}", "compiler-opt doctor")
        return Module(f"built-in {source.name}", bitcode, (*_SAMPLE_FLAGS, "-emit-obj"))


@contextlib.contextmanager
def open_compiles(corpus: Corpora, workers: Workers) -> Iterator[Compiles]:
    """Compiles on this machine, never a cluster. Leaving the block leaves no clang behind."""
    llvm = find_llvm(with_own_clang(workers, corpus).clang)
    with (
        files.scratch_folder() as scratch,
        Threads(workers.count) as threads,
    ):
        compiles = Compiles(llvm, corpus, workers, scratch, threads)
        # Whoever needs one of these first waits for its lock, or meets its error again.
        prepared = [compiles.start(step) for step in native.preparations(llvm)]
        yield compiles
        wait(prepared)


def _sample_of(modules: list[Module]) -> list[Module]:
    """A few modules of evenly spread sizes. The largest is left out, as it is slow."""
    modules = sorted(modules, key=lambda module: module.bitcode.stat().st_size)
    places = {len(modules) * (i + 1) // (CORPUS_MODULES + 2) for i in range(CORPUS_MODULES)}
    return modules if len(modules) <= CORPUS_MODULES else [modules[i] for i in sorted(places)]
