"""Builds the pass plugin. The slow part is done once for each LLVM, and cached."""

from __future__ import annotations

import functools
import hashlib
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm, install_command
from compiler_opt.toolchain.settings import PluginSettings

SOURCES = Path(__file__).with_name("cpp")
_APART = ("embedded.cpp", "runtime.cpp", "fork_server.cpp")  # all others are the plugin's core
# Without contraction the network's sums round alike on every processor.
_FLAGS = ("-O2", "-fPIC", "-DNDEBUG", "-fvisibility=hidden", "-ffp-contract=off", "-w")
_MEND_SOURCE = "mend the file that Plugin.sources names; docs/training.md has an example"


def training_plugin(llvm: Llvm) -> Path:
    """The plugin that reads its policy at run time."""
    extras = _users_objects(llvm)
    tag = f"-{hashlib.sha256(repr(extras).encode()).hexdigest()[:16]}" if extras else ""
    return _cached(llvm, f"training{tag}.so", lambda out: _link(llvm, "runtime.cpp", b"", out))


def fork_server(llvm: Llvm) -> Path:
    """The library that keeps a clang warm (warm.py)."""

    def make(out: Path) -> None:
        _build(llvm, ["-shared", "-s", "fork_server.cpp", "-ldl", "-o", out], SOURCES)

    return _cached(llvm, "fork_server.so", make)


def write_deployed_plugin(llvm: Llvm, model: bytes, out: Path) -> None:
    """Writes a plugin with `model` inside it."""
    with files.new_file(out) as partial:
        _link(llvm, "embedded.cpp", model, partial)


@functools.cache
def compiler_command(llvm: Llvm) -> tuple[str, ...]:
    """The start of a command that compiles C++ against this LLVM's headers."""
    if not llvm.has_headers:
        raise CompilerOptError(
            f"the plugin needs the development headers of LLVM {llvm.major}, "
            f"and {llvm.folder.parent} has none",
            f"{install_command(llvm.major)}, or, if this clang loads no plugin: "
            "compiler-opt launcher POLICY --out policy-cc",
        )
    flags = process.output_of([llvm.tool("llvm-config"), "--cxxflags"], "run llvm-config")
    return (str(llvm.tool("clang++")), *shlex.split(flags), *_FLAGS)


def _link(llvm: Llvm, settings_source: str, model: bytes, out: Path) -> None:
    core = _cached(llvm, "core.o", lambda path: _compile_core(llvm, path))
    with files.scratch_folder() as scratch:
        (scratch / "model.bin").write_bytes(model)
        inputs = [SOURCES / settings_source, core, *_users_objects(llvm)]
        mark = f'-DMARK="{kinds.PLUGIN.mark}"'
        _build(llvm, ["-shared", "-s", mark, *inputs, "-o", "plugin.so"], scratch)
        shutil.copy(scratch / "plugin.so", out)


def _compile_core(llvm: Llvm, out: Path) -> None:
    # As one unit, because parsing LLVM's headers is most of the time.
    *others, last = (path for path in sorted(SOURCES.glob("*.cpp")) if path.name not in _APART)
    includes = [flag for path in others for flag in ("-include", path)]
    with progress.stage(f"building the plugin for LLVM {llvm.major}"):
        _build(llvm, ["-c", *includes, last, "-o", out], SOURCES)
    _weaken(llvm, out)


def _users_objects(llvm: Llvm) -> tuple[Path, ...]:
    """The features of `Plugin.sources`, compiled."""
    sources = map(Path, dict.fromkeys(PluginSettings().sources))
    return tuple(_users_object(llvm, s, files.read_text(s, _MEND_SOURCE)) for s in sources)


def _users_object(llvm: Llvm, source: Path, text: str) -> Path:
    def compile_source(out: Path) -> None:
        flags = ["-I", SOURCES, "-include", "site.h", f"-ffile-prefix-map={source.parent}=."]
        with progress.stage(f"compiling {source.name} for the plugin"):
            command = [*compiler_command(llvm), *flags, "-c", "-x", "c++", source, "-o", out]
            process.output_of([*map(str, command)], f"compile {source}", _MEND_SOURCE)
        _weaken(llvm, out)

    return _cached(llvm, f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.o", compile_source)


def _weaken(llvm: Llvm, out: Path) -> None:
    # entry.cpp says why LLVM's symbols are weak.
    weaken = [llvm.tool("llvm-objcopy"), "--wildcard", "--weaken-symbol=*llvm*", out]
    process.output_of([*map(str, weaken)], "build the plugin")


def _build(llvm: Llvm, arguments: Sequence[files.StrPath], cwd: Path) -> None:
    command = [*compiler_command(llvm), f"-ffile-prefix-map={SOURCES}=.", *arguments]
    process.output_of(command, "build the plugin", "compiler-opt doctor", cwd=cwd)


def _cached(llvm: Llvm, name: str, make: Callable[[Path], None]) -> Path:
    return files.made_once(files.cache_folder() / "plugin" / _build_name(llvm) / name, make)


@functools.cache
def _build_name(llvm: Llvm) -> str:
    digest = hashlib.sha256(repr((llvm.version, compiler_command(llvm))).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return f"llvm{llvm.major}-{digest.hexdigest()[:16]}"
