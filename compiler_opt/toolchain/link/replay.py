"""Runs a link in a scratch folder, where each input lies at the path that the link knows it by."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process, wasm
from compiler_opt.toolchain.link import regions
from compiler_opt.toolchain.link.recipe import (
    Archive,
    Edited,
    Input,
    Link,
    ModuleObject,
    Rebuilt,
    Script,
)
from compiler_opt.toolchain.llvm import Llvm

_SYMBOL_ERRORS = re.compile(
    r"undefined (\w+ )?(reference|symbol)|multiple definition|duplicate symbol"
)


@dataclass(frozen=True, eq=False)
class Linked:
    binary: bytes  # with its symbol table
    lto_objects: tuple[bytes, ...] = ()  # the machine code that LTO made, with stack sizes
    overflow: int = 0  # bytes by which the script's memory regions are too small


class LinkError(CompilerOptError):
    """The linker refused these objects."""


def run_link(
    llvm: Llvm,
    link: Link,
    objects: Mapping[str, bytes],
    libraries: Mapping[str, bytes],
    *,
    plugin: Path | None = None,
    env: Mapping[str, str] | None = None,
    limits: process.Limits = process.Limits(),
    threads: int = 1,
) -> Linked:
    """Links `objects`, given by module, against `libraries`, the binaries of `link.needs`.

    A link that takes a policy loads the pass plugin `plugin`. ThinLTO's back ends run on `threads`
    threads. `env` is added to the linker's environment.

    Raises LinkError if there is no binary.
    """
    with files.scratch_folder() as scratch:
        tree = _Tree(llvm, link, objects, libraries, scratch)
        arguments = [*link.arguments, "-o", link.output]
        if link.linker is None:
            arguments.append(f"--threads={threads}")
        if link.takes_policy:
            arguments += [f"--lto-obj-path={scratch}/lto.o", "-mllvm", "-stack-size-section"]
            arguments += [f"--load-pass-plugin={plugin.absolute()}"] if plugin else []
        elif link.lto:
            arguments.append("--no-demangle")  # in the names of the functions that LTO made
        command = [_linker(llvm, link), response_file(scratch / "arguments", arguments)]
        env = {"LC_ALL": "C", **(env or {})}  # for messages in English
        done = process.run(command, limits, env=env, cwd=tree.folder)
        done.raise_for_disk(scratch.parent)
        overflow = 0
        if done.status > 0 and not _SYMBOL_ERRORS.search(done.stderr) and tree.make_room():
            env.pop("COMPILER_OPT_LOG", None)  # the first attempt logged the same decisions
            again = process.run([*command, *regions.FLAGS], limits, env=env, cwd=tree.folder)
            overflow = regions.overflow(os.fsdecode(again.stdout)) if again.status == 0 else 0
        if done.status != 0 and not overflow:
            raise _failure(link, done)
        made = sorted(scratch.glob("lto.o*"), key=lambda path: int(path.suffix[2:] or 0))
        native = tuple(filter(None, map(Path.read_bytes, made)))
        binary = (tree.folder / link.output).read_bytes()
        # wasm-ld does not hand out LTO's objects, so the module stands for them.
        return Linked(binary, (binary,) if link.lto and link.is_wasm else native, overflow)


def packed(llvm: Llvm, link: Link, archive: Archive) -> bytes:
    """An archive of captured files only, as `link` would make it each time."""
    with files.scratch_folder() as scratch:
        alone = msgspec.structs.replace(link, inputs=(("archive", archive),))
        return (_Tree(llvm, alone, {}, {}, scratch).folder / "archive").read_bytes()


class _Tree:
    """The inputs of one link, laid out below a scratch folder."""

    def __init__(
        self,
        llvm: Llvm,
        link: Link,
        objects: Mapping[str, bytes],
        libraries: Mapping[str, bytes],
        scratch: Path,
    ) -> None:
        self._llvm, self._link, self._scratch = llvm, link, scratch
        self._objects, self._libraries = objects, libraries
        # Deep enough that no path with `..` leads out of the scratch folder.
        depth = 1 + max(path.split("/").count("..") for path in link.paths)
        self.folder = scratch.joinpath(*["_"] * depth)
        os.makedirs((self.folder / link.output).parent, exist_ok=True)
        self._asides = (self.folder / f"~{at}" for at in itertools.count())
        for path, given in link.inputs:
            self._put(given, self.folder / path)

    def make_room(self) -> bool:
        """Lengthens the memory regions of the scripts, if there are any."""
        paths = [
            self.folder / path for path, given in self._link.inputs if isinstance(given, Script)
        ]
        scripts = {path: os.fsdecode(path.read_bytes()) for path in paths}
        for path, script in scripts.items():
            path.unlink()
            path.write_bytes(os.fsencode(regions.with_room(script)))
        return any(map(regions.has_regions, scripts.values()))

    def _put(self, part: Input, path: Path) -> None:
        os.makedirs(path.parent, exist_ok=True)
        if os.path.lexists(path):  # spelled in two ways, or also in a thin archive
            return
        if isinstance(part, Archive):
            self._archive(part, path)
        elif isinstance(part, Edited):
            self._edit(part, path)
        elif isinstance(part, ModuleObject):
            data = self._objects[part.name]
            path.write_bytes(wasm.labelled(data) if self._link.is_wasm else data)
        elif isinstance(part, Rebuilt):
            path.write_bytes(self._libraries[part.name])
        else:
            path.symlink_to(Path(self._link.store or "", part.name).absolute())

    def _edit(self, edited: Edited, path: Path) -> None:
        aside = next(self._asides)
        for name, given in (("given", edited.given), *edited.reads):
            self._put(given, aside / name)
        shutil.copyfile(aside / "given", path)  # which may be a symbolic link into the corpus
        self._run([_installed(edited.program, self._link), *edited.arguments, path], aside)

    def _archive(self, archive: Archive, path: Path) -> None:
        aside, members = next(self._asides), []
        for at, (name, part) in enumerate(archive.members):
            members.append(self.folder / name if archive.thin else aside / str(at) / name)
            self._put(part, members[-1])
        # lld reads no index, which for bitcode takes long to make.
        mode = "qc" + ("S" if self._link.linker is None else "s") + "T" * archive.thin
        listing = response_file(self._scratch / "members", map(str, members))
        self._run([self._llvm.tool("llvm-ar"), mode, path, listing])

    def _run(self, command: Sequence[str | Path], cwd: Path | None = None) -> None:
        done = process.run(command, cwd=cwd)
        done.raise_for_disk(self._scratch.parent)
        if done.status != 0:
            raise _failure(self._link, done)


def lld_name(is_wasm: bool) -> str:
    return "wasm-ld" if is_wasm else "ld.lld"


def _linker(llvm: Llvm, link: Link) -> str:
    if link.linker is None:
        return str(llvm.tool(lld_name(link.is_wasm)))
    return _installed(link.linker, link)


def _installed(program: str, link: Link) -> str:
    found = shutil.which(program) or shutil.which(os.path.basename(program))
    if found is None:
        raise CompilerOptError(
            f"{link.artefact} is made by {program}, which is not on this machine",
            f"install it, or put {os.path.basename(program)} on PATH",
        )
    return found


def response_file(path: Path, words: Iterable[str]) -> str:
    """Writes the file, and gives the argument that stands for its words."""
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in words)
    path.write_bytes(os.fsencode("".join(f'"{word}"\n' for word in quoted)))
    return f"@{path}"


def _failure(link: Link, done: process.Finished) -> LinkError:
    lines = [line for line in done.stderr.splitlines() if ": warning: " not in line]
    cause = "it timed out" if done.timed_out else process.excerpt("\n".join(lines) or done.stderr)
    return LinkError(
        f"cannot link {link.artefact}:\n{cause or f'exit status {done.status}'}",
        "put modules for different targets in different projects" if link.estimate else None,
    )
