"""Finds every file that a link reads, as its linker would, and says where each comes from.

The linker cannot be asked, since the build's objects need not exist yet and its link may fail.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds.steps import EditCommand, LinkCommand, Steps, real_path
from compiler_opt.corpus.links import archive, scripts
from compiler_opt.corpus.links.driver import LinkerCommand, linker_command
from compiler_opt.corpus.links.options import Option, Role, parse
from compiler_opt.corpus.links.scripts import mirrored
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.clang_for_gcc.links import script_for_lld
from compiler_opt.toolchain.link.recipe import (
    Archive,
    Captured,
    Edited,
    Input,
    Link,
    ModuleObject,
    Part,
    Rebuilt,
    Script,
    parts_of,
)
from compiler_opt.toolchain.link.replay import lld_name
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.readers import MAGIC_NUMBERS

_BINARY = (*MAGIC_NUMBERS, b"BC\xc0\xde", b"\xde\xc0\x17\x0b", archive.REGULAR, archive.THIN)
_STATIC = {"Bstatic": True, "static": True, "dn": True, "non_shared": True}
_STATIC |= {"Bdynamic": False, "dy": False, "call_shared": False}
_ASKED_FOR = re.compile(r"unable to find library from dependent library specifier: (.+)")
_INDIRECT = "~needed"  # the folder of the libraries that shared libraries need


class Unusable(Exception):
    """Some links cannot be replayed. `causes` says why, by output."""

    def __init__(self, causes: Mapping[str, str]) -> None:
        self.causes = causes


@dataclass(frozen=True)
class Draft:
    """A link whose parts are still named by real paths, or by keys of `Finder.contents`."""

    command: LinkCommand
    linker: LinkerCommand
    options: Sequence[Option]  # the build's own
    arguments: tuple[str, ...]
    inputs: dict[str, Input]
    libraries: dict[str, Part]  # by soname: the shared ones that it loads, directly or not
    scripts: dict[str, str]  # by real path: the text of each

    def value(self, *names: str) -> str | None:
        return next((o.value for o in reversed(self.options) if o.name in names), None)

    @property
    def is_relocatable(self) -> bool:
        """Whether it makes an object file for a later link."""
        return self.value("r", "i", "Ur", "relocatable") is not None

    def named(self, kind: type[Part]) -> list[str]:
        parts = parts_of(self.inputs.items())
        return list(dict.fromkeys(part.name for part in parts if isinstance(part, kind)))


class Finder:
    """Works out the inputs of one build's links, as a `Draft` for each."""

    def __init__(self, steps: Steps, llvm: Llvm) -> None:
        self.steps, self.llvm = steps, llvm
        self.drafts: dict[str, Draft] = {}  # by output, each after those that it needs
        self.contents: dict[str, bytes] = {}  # of parts that are no file of the build, by digest
        self._asked_for: dict[str, list[str]] = {}  # by output: libraries that its objects name
        self._begun: list[str] = []
        self.changed_linker: Callable[[str, LinkerCommand], LinkerCommand] = lambda _, own: own
        self.dynamic_names = functools.cache(self._dynamic_names)

    def draft(self, output: str) -> Draft:
        """Raises CompilerOptError, with the cause, if the link cannot be replayed."""
        if output not in self.drafts:
            if output in self._begun:
                raise CompilerOptError(f"{output} is linked against itself")
            self._begun.append(output)
            try:
                self.drafts[output] = _Search(self, output).draft(self._asked_for.get(output, ()))
            finally:
                self._begun.pop()
        return self.drafts[output]

    def with_linkers(self, change: Callable[[str, LinkerCommand], LinkerCommand]) -> Finder:
        """A finder for the same build, which passes each linker's command through `change`."""
        finder = Finder(self.steps, self.llvm)
        finder.changed_linker, finder._asked_for = change, self._asked_for
        return finder

    def link(self, output: str, artefact: str, lto: bool) -> Link:
        """A draft as a link whose parts keep their names. With `lto`, it takes bitcode."""
        draft = self.draft(output)
        # A plugin fits only the lld of its own LLVM.
        ours = self.llvm.find_tool(lld_name(draft.linker.is_wasm))
        is_ours = draft.linker.is_lld and (lto or (ours and ours.samefile(draft.linker.program)))
        if lto and not is_ours:
            raise Unusable({output: f"{draft.linker.program} is given bitcode, and is not lld"})
        # Debugging information has no part in the size, and takes long to copy.
        faster = ("--strip-debug",) if draft.linker.is_lld else ()
        return Link(
            artefact=artefact,
            modules=tuple(draft.named(ModuleObject)),
            folds=draft.value("icf") in ("safe", "all"),
            lto=lto,
            linker=None if is_ours else draft.linker.program,
            output=mirrored(draft.command.output),
            arguments=(*draft.arguments, *faster),
            inputs=tuple(draft.inputs.items()),
        )

    def takes_more(self, output: str, error: str) -> bool:
        """Adds the libraries that a replay missed since only its objects name them, if any.

        Such a name comes from `#pragma comment(lib)`, and only lld acts on it.
        """
        known = self._asked_for.setdefault(output, [])
        if not (new := [name for name in _ASKED_FOR.findall(error) if name not in known]):
            return False
        known += new
        self.drafts[output] = _Search(self, output).draft(known)
        return True

    def exists(self, path: str) -> bool:
        """Whether there is such a file, or the build will make it."""
        steps = self.steps
        made = path in steps.compiles or path in steps.archives or path in steps.links
        return made or path in steps.edits or os.path.isfile(path)

    def input(self, path: str, place: str) -> Input:
        """What stands at this real path, which the link knows as `place`."""
        edits = self.steps.edits.get(path, [])
        source = edits[0].source if edits else path
        if source != path and not self.exists(source):
            return self._unedited(path, place)
        given = self._unedited(path, place) if source == path else self.input(source, place)
        if edits and all(isinstance(part, Captured) for part in parts_of([(place, given)])):
            return self.part(path)  # no policy changes it
        for edit in edits:
            given = self._edited(given, edit)
        return given

    def _edited(self, given: Input, edit: EditCommand) -> Edited:
        """`given` after `edit`. Files that its options name, such as lists, are captured too."""
        arguments = []
        reads: list[tuple[str, Input]] = []
        for word in edit.options:
            name = re.split("[=@]", word)[-1]
            if name and os.path.isfile(path := real_path(edit.directory, name)):
                reads.append((f"~{len(reads)}", Captured(path)))
                word = word.removesuffix(name) + reads[-1][0]
            arguments.append(word)
        program = process.located(edit.program, edit.directory)
        return Edited(given, program, tuple(arguments), tuple(reads))

    def _unedited(self, path: str, place: str) -> Input:
        made = self.steps.archives.get(path)
        # libtool deletes the members that it has unpacked from another archive.
        if made and (
            all(map(self.exists, map(os.path.realpath, made.members))) or not os.path.isfile(path)
        ):
            return self._archive_of(list(made.members), made.thin, os.path.dirname(path), place)
        part = self.part(path)
        if not isinstance(part, Captured) or _head(path) not in (archive.REGULAR, archive.THIN):
            return part
        if os.path.getsize(path) == len(archive.REGULAR):  # Kbuild nests such empty ones in others
            return Archive(())
        if _head(path) == archive.REGULAR and not self._may_hold_compiled(path):
            return part
        try:
            members = list(archive.members(Path(path).read_bytes()))
        except ValueError as error:
            raise CompilerOptError(f"the archive {path} cannot be read: {error}") from None
        if _head(path) == archive.THIN:
            paths = [os.path.join(os.path.dirname(path), name) for name, _ in members]
            return self._archive_of(paths, True, os.path.dirname(path), place)
        # Made in a way that was not seen, such as by a script for ar.
        if not any(self._compiled_as(data) for _, data in members):
            return part
        parts = (self._compiled_as(data) or Captured(self.keep(data)) for _, data in members)
        return Archive(tuple(zip((os.path.basename(n) for n, _ in members), parts, strict=True)))

    def part(self, path: str) -> Part:
        if path in self.steps.compiles:
            return ModuleObject(path)
        if path in self.steps.links:
            self.draft(path)
            return Rebuilt(path)
        if not os.path.isfile(path):
            raise CompilerOptError(f"it needs {path}, which does not exist (build once first)")
        moved = os.path.getsize(path) in self._compiled_by_size
        return (self._compiled_as(Path(path).read_bytes()) if moved else None) or Captured(path)

    def keep(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        self.contents[name] = data
        return name

    def _archive_of(self, paths: list[str], thin: bool, folder: str, place: str) -> Archive:
        members: list[tuple[str, Input]] = []
        for path in paths:
            name = os.path.basename(path)
            if thin:
                beside = os.path.relpath(os.path.realpath(path), folder)
                name = os.path.join(os.path.dirname(place), beside)
            member = self.input(os.path.realpath(path), name)
            members += member.members if isinstance(member, Archive) else [(name, member)]
        return Archive(tuple(members), thin)

    @functools.cached_property
    def _compiled_by_size(self) -> dict[int, list[str]]:
        sizes = collections.defaultdict(list)
        for path in filter(os.path.isfile, self.steps.compiles):
            sizes[os.path.getsize(path)].append(path)
        return dict(sizes)

    @functools.cached_property
    def _first_compiled(self) -> float:
        paths = (path for group in self._compiled_by_size.values() for path in group)
        return min(map(os.path.getmtime, paths), default=float("inf"))

    def _may_hold_compiled(self, path: str) -> bool:
        return os.path.getmtime(path) >= self._first_compiled

    def _compiled_as(self, data: bytes) -> ModuleObject | None:
        """The compile whose object file has these very contents."""
        paths = self._compiled_by_size.get(len(data), ())
        return next((ModuleObject(p) for p in paths if Path(p).read_bytes() == data), None)

    def _dynamic_names(self, path: str) -> tuple[str, list[str]]:
        """A shared library's soname, and those of the libraries that it needs."""
        command = [str(self.llvm.tool("llvm-readelf")), "--dynamic", path]
        names = re.findall(r"\((SONAME|NEEDED)\).*?\[(.*)\]", process.output_of(command, "read"))
        soname = next((name for tag, name in names if tag == "SONAME"), os.path.basename(path))
        return soname, [name for tag, name in names if tag == "NEEDED"]


class _Search:
    """Goes through one link's arguments and scripts."""

    def __init__(self, finder: Finder, output: str) -> None:
        self._finder, self._command = finder, finder.steps.links[output]
        self._linker = finder.changed_linker(output, linker_command(self._command, finder.llvm))
        self._options = list(parse(self._linker.arguments))
        self._sysroot = "".join(self._values("sysroot")[-1:]).rstrip("/")
        self._folders = [self._rooted(path) for path in self._values("L", "library-path")]
        self._builtin_used: dict[str, None] = {}
        self._inputs: dict[str, Input] = {}
        self._scripts: dict[str, str] = {}
        # wasm-ld reads no scripts, and takes shared libraries only for position-independent output.
        is_wasm = self._linker.is_wasm
        self._static = [is_wasm and not self._values("pie", "shared")]
        self._raw = is_wasm

    def draft(self, asked_for: Sequence[str] = ()) -> Draft:
        arguments = [word for option in self._options for word in self._replayed(option)]
        for name in asked_for:  # sought as lld does
            kinds = ["a"] if self._static[-1] else ["so", "a"]
            found = self._searched([name]) or self._searched([f"lib{name}.{k}" for k in kinds])
            self._take(found or name)
        arguments += [f"-L{mirrored(folder)}" for folder in self._builtin_used]
        if self._linker.is_wasm:
            arguments[:0] = ["-m", ["wasm32", *self._values("m")][-1]]
        libraries = self._shared_libraries()
        if libraries and not self._linker.is_lld:
            # GNU ld loads these too, and exports from a program what they use of it.
            self._inputs |= {f"{_INDIRECT}/{name}": part for name, part in libraries.items()}
            arguments.append(f"-rpath-link={_INDIRECT}")
        return Draft(
            self._command,
            self._linker,
            self._options,
            tuple(arguments),
            self._inputs,
            libraries,
            self._scripts,
        )

    def _replayed(self, option: Option) -> tuple[str, ...]:
        """Takes in the files that the option names, and gives its words for the replay."""
        role, name, value = option.role, option.name, option.value
        if role is Role.DROPPED or (name == "plugin-opt" and self._linker.has_gcc_plugin):
            return ()
        if role is Role.WRITTEN:
            return option.with_value(f"~{name}")
        if role is Role.KEPT or (name == "R" and os.path.isdir(self._real(value))):
            self._follow_mode(name, value)
            return option.words
        if role is Role.LIBRARY:
            self._library(value)
            return option.words
        path = self._rooted(value)
        if role is Role.INPUT:
            self._take(path)
        elif role is not Role.FOLDER:
            self._take(self._found(path) or path, raw=role is Role.READ)
        return option.with_value(mirrored(path))

    def _follow_mode(self, name: str, value: str) -> None:
        if name in _STATIC:
            self._static[-1] = _STATIC[name]
        elif name == "push-state":
            self._static.append(self._static[-1])
        elif name == "pop-state":
            self._static = self._static[:-1] or [False]
        elif name in ("b", "format"):
            self._raw = value == "binary"

    def _take(self, path: str, raw: bool = False) -> None:
        place, real = mirrored(path), self._real(path)
        if place in self._inputs:
            return
        self._inputs[place] = given = self._finder.input(real, place)
        imports = f"{os.path.splitext(path)[0]}.imports"  # what an archive may leave undefined
        if self._linker.is_wasm and os.path.isfile(self._real(imports)):
            self._take(imports)
        if isinstance(given, Captured) and not (
            raw or self._raw or _head(real).startswith(_BINARY)
        ):
            self._script(path, real)

    def _script(self, path: str, real: str) -> None:
        self._scripts[real] = text = os.fsdecode(Path(real).read_bytes())
        inside = bool(self._sysroot) and real.startswith(f"{self._real(self._sysroot)}/")
        changed = scripts.with_paths_mirrored(text, self._sysroot, inside)
        changed = script_for_lld(changed) if self._linker.mends_scripts else changed
        changed = scripts.without_frame_records(changed)
        self._inputs[mirrored(path)] = Script(self._finder.keep(os.fsencode(changed)))
        for command, name in scripts.named_files(text):
            name = self._sysroot + name if inside and name[:1] == "/" else self._rooted(name)
            beside = os.path.join(os.path.dirname(path), name)
            if command == "SEARCH_DIR":
                self._folders.append(name)
            elif name.startswith("-l"):
                self._library(name[2:])
            elif command in ("INPUT", "GROUP") and self._finder.exists(self._real(beside)):
                self._take(beside)
                if name.startswith("/") and os.path.realpath(self._linker.program).endswith("gold"):
                    # gold seeks a relative path only beside the script.
                    place = os.path.join(os.path.dirname(mirrored(path)), mirrored(name))
                    self._inputs[place] = self._inputs[mirrored(name)]
            elif found := self._found(name):
                self._take(found)
            elif command:
                raise CompilerOptError(f"its script {real} names {name}, which was not found")

    def _library(self, name: str) -> None:
        kinds = ["a"] if self._static[-1] else ["so", "a"]
        found = self._searched([name[1:]] if name[:1] == ":" else [f"lib{name}.{k}" for k in kinds])
        if found is None:
            raise CompilerOptError(f"it needs -l{name}, which was not found (build once first)")
        self._take(found)

    def _found(self, path: str) -> str | None:
        return path if self._finder.exists(self._real(path)) else self._searched([path])

    def _searched(self, names: Sequence[str]) -> str | None:
        def first_in(folders: Sequence[str]) -> tuple[str, str] | None:
            paths = ((f, os.path.join(f, name)) for f in folders for name in names)
            return next((p for p in paths if self._finder.exists(self._real(p[1]))), None)

        found = first_in(self._folders)
        if found is None and (found := first_in(self._builtin_folders)):
            self._builtin_used[found[0]] = None
        return found[1] if found else None

    @functools.cached_property
    def _builtin_folders(self) -> list[str]:
        """Those that GNU ld's default script names."""
        if self._linker.is_lld:
            return []
        emulation = [f"-m{name}" for name in self._values("m")[-1:]]
        script = os.fsdecode(process.run([self._linker.program, *emulation, "--verbose"]).stdout)
        return [self._rooted(path) for path in re.findall(r'SEARCH_DIR\("(.*?)"\)', script)]

    def _shared_libraries(self) -> dict[str, Part]:
        libraries: dict[str, Part] = {}
        pending = []
        for place, part in self._inputs.items():
            if isinstance(part, Rebuilt):
                needed = self._finder.drafts[part.name]
                if needed.value("shared", "Bshareable") is not None:
                    libraries[needed.value("soname", "h") or os.path.basename(place)] = part
                    libraries = needed.libraries | libraries
            elif isinstance(part, Captured) and re.search(r"\.so(\.\d+)*$", place):
                pending.append(part.name)
        if self._linker.is_lld:
            return libraries
        folders = [f for paths in self._values("rpath-link", "rpath") for f in paths.split(":")]
        while pending:
            path = pending.pop()
            soname, names = self._finder.dynamic_names(path)
            libraries.setdefault(os.path.basename(soname), Captured(path))
            for name in (name for name in names if name not in libraries and "/" not in name):
                places = (*filter(None, folders), os.path.dirname(path), *self._folders)
                paths = (self._real(os.path.join(folder, name)) for folder in places)
                if found := next(filter(os.path.isfile, paths), None):
                    libraries[name] = Captured(found)
                    pending.append(found)
        return libraries

    def _values(self, *names: str) -> list[str]:
        return [option.value for option in self._options if option.name in names]

    def _rooted(self, path: str) -> str:
        return re.sub(r"^(=|\$SYSROOT)", lambda _: self._sysroot, path)

    def _real(self, path: str) -> str:
        return real_path(self._command.directory, path)


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(len(archive.REGULAR))
