"""Records the compiles, archives and links of any build, by watching the processes it starts.

A preloaded library (recorder.c) notes each compiler, archiver and linker that starts, with its
response files. A wrapper script is recorded as the compiler that it runs. Compiles whose source is
gone at the end, such as a configure script's, are dropped.

`build_commands.json` has `version` (1), `folder` (where the build was started) and `commands`, each
a `directory` and its `arguments`. First come the compilers, archivers and linkers in the order in
which they started, and then the other commands that name their outputs. It names the build's files,
so unlike a corpus it is of no use without them.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.corpus.builds import zig
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.derived import Derivations
from compiler_opt.corpus.builds.steps import Steps, is_archiver, is_editor
from compiler_opt.corpus.builds.units import (
    UnitReader,
    behind_ours,
    is_compiler,
    is_launcher,
    without_launchers,
)
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.toolchain import process
from compiler_opt.toolchain.clang_for_gcc.words import is_linker
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

NAME = "build_commands.json"
VERSION = 1

_NO_PARENT = "0" * 31  # as long as the IDs of recorder.c
_FIX = "record the build again"


@dataclass(frozen=True)
class Recording:
    path: Path  # the folder to give to `extract` or `run`
    status: int  # the build's exit status
    compiles: int
    archives: int
    artefacts: tuple[str, ...]  # what was linked


class _Command(msgspec.Struct):
    directory: files.Word
    arguments: list[files.Word]


class _Stored(msgspec.Struct):
    version: files.Positive
    folder: files.Word
    commands: list[_Command]


def record(
    command: Sequence[files.StrPath],
    out: files.StrPath,
    *,
    force: bool = False,
    workers: Workers = Workers(),
) -> Recording:
    """Runs a build command in the current folder, and writes what it ran into the folder `out`.

    Only what is really rebuilt is seen, so clean first. The build's output goes to standard error.
    A build that fails is recorded too, since firmware that overflows its flash does not link.
    """
    words = shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
    if not words:
        raise CompilerOptError(
            "no build command was given", "compiler-opt record --out DIR -- make"
        )
    path, folder = Path(os.path.abspath(out), NAME), os.getcwd()
    rule.require_replaceable((path, kinds.RECORDING), force=force)
    with files.scratch_folder() as scratch:
        status = _watch(words, scratch, workers)
        started = list(_started(scratch / "started"))
    entries = [entry for entry, is_tool in started if is_tool and _has_its_sources(entry)]
    steps = Steps()
    steps.add(entries)
    # Of the other commands, only those matter that take an object, or what was linked.
    others = Derivations([entry for entry, is_tool in started if not is_tool])
    derived = map(others.made_from, steps.links if len(steps.links) > 1 else ())
    lines = [line for found in derived for line in found.values()]
    lines += [line for path in steps.compiles for line in others.naming(path)]
    entries += {id(line): line for line in lines}.values()
    if not steps.compiles:
        ending = f" and failed with status {status}" if status else ""
        raise CompilerOptError(
            f"{shlex.join(words)} compiled nothing{ending}",
            "clean the build first: only what is really rebuilt is seen",
        )
    stored = _Stored(VERSION, folder, [_Command(e.directory, e.words) for e in entries])
    files.write_json(path, kinds.RECORDING.as_json | msgspec.to_builtins(stored))
    artefacts = tuple(os.path.relpath(output, folder) for output in steps.links)
    return Recording(path.parent, status, len(steps.compiles), len(steps.archives), artefacts)


def commands(folder: Path) -> Iterator[Entry]:
    return (Entry(c.directory, "", c.arguments) for c in _read(folder).commands)


def build_folder(folder: Path) -> Path:
    """Where the recorded build was started."""
    return Path(_read(folder).folder)


def _read(folder: Path) -> _Stored:
    path = folder / NAME
    return files.load(path, _Stored, _FIX, VERSION)


def _watch(words: Sequence[str], scratch: Path, workers: Workers) -> int:
    recorder, source = scratch / "recorder.so", Path(__file__).with_name("recorder.c")
    process.output_of(
        [find_llvm(workers.clang).clang, "-O1", "-shared", "-fPIC", source, "-o", recorder],
        "build the recorder",
        "sudo apt-get install libc6-dev",
    )
    (scratch / "started").mkdir()
    env = {
        **os.environ,
        "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {recorder}".strip(),
        "COMPILER_OPT_RECORD": str(scratch / "started"),
        "COMPILER_OPT_RECORD_PARENT": _NO_PARENT,
    }
    sys.stderr.flush()
    try:
        return subprocess.run(words, env=env, stdout=2, check=False).returncode
    except OSError as error:
        raise CompilerOptError(
            f"cannot run {words[0]}: {error.strerror}", "give the build command after --"
        ) from None


def _has_its_sources(entry: Entry) -> bool:
    """False for a test of the compiler, which deletes its source."""
    steps = Steps()
    steps.add([entry])
    return all(os.path.exists(unit.source_path) for unit in steps.compiles.values())


def _started(folder: Path) -> Iterator[tuple[Entry, bool]]:
    """Each command that ran, and whether it is a compiler, archiver, linker or objcopy.

    What those started in turn is left out.
    """
    inside, reader = set(), UnitReader()
    outputs: dict[str, str] = {}  # where each process prints
    for path in sorted(path for path in folder.iterdir() if not path.suffix):
        fields = os.fsdecode(path.read_bytes()).split("\0")[:-1]
        if len(fields) < 5:  # killed as it started
            continue
        parent, directory, outputs[path.name], executed, *words = fields
        if parent in inside:
            inside.add(path.name)
            continue
        if os.path.basename(executed) == os.path.basename(words[0]):
            words[0] = executed  # as the build's own PATH found it
        words = zig.as_one_word(words, directory)
        # Other launchers, and wrapper scripts, are passed over for the compiler that they start.
        is_known = is_launcher(words[0]) or behind_ours(words) != words
        tool = "".join(without_launchers(words)[:1]) if is_known else words[0]
        if is_compiler(tool) or is_linker(tool) or is_archiver(tool) or is_editor(tool):
            inside.add(path.name)
            copies = [path.with_suffix(f".{at}") for at in range(len(words))]
            words = [f"@{c}" if c.exists() else w for w, c in zip(words, copies, strict=True)]
            try:
                entry = Entry(directory, "", reader.expand(words, directory))
            except CompilerOptError:
                continue  # nor could the tool read that response file
            yield entry, True
        else:
            output = outputs[path.name]
            redirected = output.startswith("/") and output != outputs.get(parent, output)
            yield Entry(directory, "", words + [">", output] * redirected), False
