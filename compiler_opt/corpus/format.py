"""A corpus on disk: ml-compiler-opt's format plus which modules link together, or bare IR.

What ml-compiler-opt's `extract_ir` and `make_corpus` write loads as one project:

- Arguments that write files, or name files of the machine that built, are dropped. So is a profile
  that is missing, with a message.
- For ThinLTO, local or distributed, each module is copied into the cache folder with the summary
  that lld needs. A `global_command_override` still at `<UNSPECIFIED>` means lld's -O2.
- An empty `global_command_override`, with no `.cmd` files, means the flags for bare IR, which are
  `-Oz -ffunction-sections -fdata-sections`.
- `extract_ir` turns an absolute `-o` into a module name outside the corpus, which is refused.

A module may have up to 1 GiB, and a `.cmd` file or the description up to 256 MiB.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus import combined
from compiler_opt.corpus.builds.folder import is_build_folder
from compiler_opt.corpus.commands import Commands
from compiler_opt.corpus.description import (
    DESCRIPTION,
    Description,
    member,
    read_description,
    unused_name,
)
from compiler_opt.corpus.lto import add_summary
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.bitcode import identify, require_measurable_format
from compiler_opt.toolchain.link.recipe import Link
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import Threads
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Project:
    """Modules that link together, in link order: those of a connected group of artefacts."""

    name: str
    modules: tuple[Module, ...]
    links: tuple[Link, ...] = ()  # each after those that it needs; empty if none is known


def is_corpus(path: files.StrPath) -> bool:
    """True for a folder with a description, and for one with IR that is no build folder."""
    folder = Path(path)
    if (folder / DESCRIPTION).exists():
        return True
    if not folder.is_dir() or is_build_folder(folder):
        return False
    return any(_bare_files(folder))


def load_projects(corpora: files.StrPath | Sequence[files.StrPath], llvm: Llvm) -> list[Project]:
    """The projects of these corpora, each under a name of its own."""
    if not (corpora := files.as_list(corpora)):
        raise CompilerOptError("no corpus was given", "make one with compiler-opt extract")
    projects: dict[str, Project] = {}
    earlier: set[str] = set()
    for folder in dict.fromkeys(_folder(Path(corpus)) for corpus in corpora):
        for project in _load(folder, llvm):
            name = unused_name(project.name, projects)
            prefix = f"{name}:" if any(m.name in earlier for m in project.modules) else ""
            projects[name] = _renamed(project, name, prefix)
        earlier = {module.name for project in projects.values() for module in project.modules}
    return list(projects.values())


def _renamed(project: Project, name: str, prefix: str) -> Project:
    """The project under `name`, with `prefix` in front of each module's name."""
    names = {module.name: prefix + module.name for module in project.modules}
    return Project(
        name,
        tuple(dataclasses.replace(m, name=names[m.name]) for m in project.modules),
        tuple(link.with_modules_renamed(names) for link in project.links),
    )


def _folder(path: Path) -> Path:
    if path.name == DESCRIPTION:
        path = path.parent
    if is_corpus(path):
        return path.resolve()
    if not path.exists():
        raise CompilerOptError(
            f"the corpus {path} does not exist", "make one with compiler-opt extract or fetch"
        )
    if path.is_file() and path.suffix != ".json":
        identify(path)
        raise CompilerOptError(f"{path} is one module, not a corpus", "give the folder it is in")
    build = path if path.is_file() or is_build_folder(path) else "BUILD"
    raise CompilerOptError(
        f"{path} is not a corpus, which is a folder with {DESCRIPTION} or with .bc or .ll files",
        f"compiler-opt extract {build} --out CORPUS",
    )


def _bare_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        if DESCRIPTION in names:
            raise CompilerOptError(
                f"{folder} is not a corpus, but it holds the corpus {parent}\n"
                "Read as a folder of IR, that would lose its flags and projects.",
                f"give {parent} itself; several corpora can be given one after another",
            )
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            twin = name.endswith(".ll") and f"{name[:-3]}.bc" in names
            if name.endswith((".bc", ".ll")) and not (twin or name.endswith(".thinlto.bc")):
                yield os.path.relpath(os.path.join(parent, name), folder)


def _load(folder: Path, llvm: Llvm, description: Description | None = None) -> Iterator[Project]:
    suffixes: dict[str, str] = {}
    if description or (folder / DESCRIPTION).exists():
        description = description or read_description(folder)
        if parts := combined.parts_of(folder, description):
            for part, own in parts.items():
                for loaded in _load(member(folder, part, ""), llvm, own):
                    yield _renamed(loaded, loaded.name, f"{part}/")
            return
    else:
        suffixes = dict(os.path.splitext(name) for name in _bare_files(folder))
        description = Description({folder.name: list(suffixes)}, override=())
    commands = Commands(llvm, folder, description.override)
    for project, names in description.projects.items():
        modules = []
        for name in names:
            bitcode = member(folder, name, suffixes.get(name, ".bc"))
            pre_link = description.pre_link.get(name) if project in description.links else None
            arguments = commands.of(name, _checked_triple(bitcode, llvm), bool(pre_link))
            modules.append(Module(name, bitcode, arguments, description.lto.get(name), pre_link))
        if description.foreign_thinlto:
            modules = _with_summaries(modules, llvm)
        yield Project(project, tuple(modules), tuple(description.links.get(project, ())))


def _checked_triple(bitcode: Path, llvm: Llvm) -> str | None:
    identity = identify(bitcode)
    require_measurable_format(identity.triple or "", str(bitcode))
    if identity.major and identity.major > llvm.major:
        read = ["-cc1", "-emit-llvm-only", "-disable-llvm-passes", "-w", "-x", "ir", str(bitcode)]
        done = process.run([str(llvm.clang), *read])
        if done.status != 0:
            raise CompilerOptError(
                f"{bitcode} was written by LLVM {identity.major}, which is newer than this clang "
                f"{llvm.major}:\n{cc1.Rejected(done).message}",
                f"use --clang clang-{identity.major}, or extract with clang {llvm.major}",
            )
    return identity.triple


def _with_summaries(modules: Sequence[Module], llvm: Llvm) -> list[Module]:
    """The modules as copies in the cache, with the ThinLTO summary that lld needs."""

    def prepare(module: Module) -> Module:
        key = files.sha256(module.bitcode)[:32]
        copy = files.cache_folder() / "thinlto" / f"llvm{llvm.major}-{key}.bc"
        files.made_once(copy, lambda out: add_summary(llvm, module.bitcode, out))
        return dataclasses.replace(module, bitcode=copy)

    prepared = []
    with (
        progress.stage("preparing ThinLTO modules", len(modules)) as stage,
        Threads(Workers().count) as threads,
    ):
        for module in threads.map(prepare, modules):
            prepared.append(module)
            stage.advance()
    return prepared
