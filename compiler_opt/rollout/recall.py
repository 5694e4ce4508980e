"""Answers compiles from the results of an earlier run, where the module has not changed."""

from __future__ import annotations

import collections
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping

from compiler_opt import files
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.toolchain.compile import Compiled, CompileError
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import training_plugin


def portable_arguments(module: Module) -> list[str]:
    """The module's options, without the path of the corpus."""
    home = str(module.bitcode).removesuffix(f"{module.name}{module.bitcode.suffix}")
    return [argument.replace(home, "") for argument in module.arguments]


def compile_key(llvm: Llvm, module: Module) -> str:
    """A hash of all that shapes a compile's result, apart from the policy."""
    tools = training_plugin(llvm).parts[-2:] if llvm.has_headers else llvm.version
    facts = [tools, module.name, portable_arguments(module), files.sha256(module.bitcode)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


class RecallingPool:
    """Gives the `known` result of a module, whatever the advisor, and has `pool` do the others."""

    def __init__(self, pool: Pool, known: Mapping[Module, Compiled]) -> None:
        self.llvm, self.workers = pool.llvm, pool.workers
        self._pool, self._known = pool, known

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        drawn: collections.deque[Compiled | None] = collections.deque()

        def unknown() -> Iterator[Job]:
            for job in jobs:
                drawn.append(known := self._known.get(job.module))
                if known is None:
                    yield job

        for outcome in self._pool.run(unknown()):
            while (known := drawn.popleft()) is not None:
                yield known
            yield outcome
        yield from filter(None, drawn)
