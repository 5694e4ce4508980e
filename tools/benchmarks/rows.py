"""The benchmark's real programs: how each is built with CMake, measured and run."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from benchmarks import valgrind
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.download import Archive
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

_PROGRAMS = Path(__file__).with_name("programs")
LTO = {"none": (), "thin": ("-flto=thin",), "full": ("-flto",)}
_LINK = ("-Oz", "-fuse-ld=lld", "-Wl,--gc-sections")
_WASI = "--target=wasm32-wasi"
_LUA_SCRIPT = (
    "local count = {} for word in io.read('a'):lower():gmatch('%a+') do "
    "count[word] = (count[word] or 0) + 1 end local lines = {} for word, n in pairs(count) do "
    "lines[#lines + 1] = ('%4d %s'):format(n, word) end "
    "table.sort(lines) print(table.unpack(lines))"
)
_CORTEX_M = ("--target=thumbv7em-none-eabi", "-mcpu=cortex-m4", "-mfloat-abi=soft")
_NEWLIB = "/usr/lib/arm-none-eabi/newlib/thumb/v7e-m/nofp"
_QEMU = ("qemu-system-arm", "-M", "mps2-an386", "-nographic", "-nic", "none", "-semihosting")


@dataclass(frozen=True)
class Row:
    project: str  # of the catalogue
    own_sources: tuple[str, ...] = ()  # in programs/
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    command: tuple[str, ...] = ("{}",)  # {} is the program
    stdin: str = "PKG-INFO"  # a file of the project, unless the path is absolute
    library: bool = False  # the project is a shared library, and only that is measured

    @property
    def is_wasm(self) -> bool:
        return _WASI in self.link_flags


ROWS = {
    "sass": Row("libsass", ("sass.c",), link_flags=("-ldl",)),
    "jsonnetfmt": Row("jsonnet", ("jsonnetfmt.cpp",), ("-Icore",), stdin="stdlib/std.jsonnet"),
    "marisa": Row("marisa", ("marisa.cpp",)),
    "lua": Row("lua", link_flags=("-lm",), command=("{}", "-e", _LUA_SCRIPT)),
    "library": Row("marisa", ("marisa.cpp",), library=True),
    "firmware": Row(
        "cmark",
        ("firmware.c", "startup.S"),
        (*_CORTEX_M, "-isystem/usr/include/newlib/nano", "-isystem/usr/include/newlib"),
        (
            *_CORTEX_M,
            "-nostdlib",
            f"-T{_PROGRAMS}/firmware.ld",
            f"-L{_NEWLIB}",
            "-lc_nano",
            "-lnosys",
        ),
        (*_QEMU, "-kernel", "{}"),
    ),
    "wasm": Row(
        "marisa",
        ("marisa.cpp", "abort_on_throw.c"),
        (_WASI, "-fignore-exceptions", "-D_WASI_EMULATED_MMAN"),
        (_WASI, "--no-wasm-opt", "-lwasi-emulated-mman"),
        ("node", "--no-warnings", f"{_PROGRAMS}/wasi.js", "{}"),
    ),
    "sbml": Row("libsbml", ("sbml.cpp",)),
    "astyle": Row("astyle", command=("{}", "--style=gnu"), stdin="astyle/src/ASEnhancer.cpp"),
    "patchelf": Row("patchelf", command=("{}", "--print-needed", "--print-interpreter", "/bin/sh")),
    "quickjs": Row("quickjs", ("quickjs.c",), link_flags=("-lm",)),
    "primer3": Row("primer3", link_flags=("-lm",), stdin=f"{_PROGRAMS}/primers.txt"),
}


@dataclass(frozen=True)
class Built:
    shipped_bytes: int
    printed: str  # its SHA-256
    instructions: int | None = None  # that it executes; known for native programs
    peak_stack: int | None = None


class Program:
    """A row in one LTO mode. `root` holds a copy of the project's sources, if they are edited.
    `release` is an archive to build in place of the pinned one.

    programs/ is copied into `out`, the benchmark's folder, so that any checkout can use its builds.
    """

    def __init__(
        self,
        out: Path,
        name: str,
        lto: str,
        root: Path | None = None,
        release: Archive | None = None,
    ) -> None:
        self.name, self.lto, self.row = name, lto, ROWS[name]
        self._own = shutil.copytree(_PROGRAMS, out / "programs", dirs_exist_ok=True)
        (project,) = public_projects([self.row.project])
        self.project = replace(project, archive=release or project.archive)
        self.root = root or self.project.folder
        self.artefact = f"lib{name}.so" if self.row.library else name

    @property
    def selection(self) -> tuple[str, str]:
        """The flag that makes the product measure this artefact alone."""
        return "--artefact", f"^{self.artefact}$"

    def build(self, folder: Path, policy: Path | None = None) -> Built:
        """Brings `folder` up to date, plainly or with this policy.cmake, and runs the program."""
        included = [f"-DCMAKE_PROJECT_INCLUDE={policy}"] if policy else []
        _run(["cmake", "-GNinja", "-S", self._own, "-B", folder, *self._settings(), *included])
        _run(["cmake", "--build", folder, "--parallel", str(Workers().count)])
        program = str(folder / ("client" if self.row.library else self.name))
        command = [program if word == "{}" else word for word in self.row.command]
        stdin = (self.root / self.row.stdin).read_bytes()
        printed = _run(command, stdin)
        if not printed:
            raise SystemExit(f"{program} prints nothing")
        costs = [
            cost(lambda tool: _run([*tool, *command], stdin))
            for cost in (valgrind.instructions, valgrind.peak_stack)
            if command[0] == program
        ]
        size = self._shipped_bytes(folder / self.artefact)
        return Built(size, sha256(printed).hexdigest(), *costs)

    def check(self, plain: Built, policy: Path, reported: Any) -> Built:
        """A fresh build with `policy`, a policy.cmake.

        It must print what the plain build did, and `reported`, the product's figures for the
        artefact, must be right to the byte.
        """
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
            built = self.build(Path(folder), policy)
        if built.printed != plain.printed:
            raise SystemExit(f"{self.name} prints something else when built with {policy}")
        sizes = (plain.shipped_bytes, built.shipped_bytes)
        if (reported["heuristic"], reported["policy"]) != sizes:
            raise SystemExit(f"{policy} takes {self.name} from and to {sizes}, not {reported}")
        return built

    def _shipped_bytes(self, artefact: Path) -> int:
        """By LLVM's tools, which share no code with the product."""
        llvm = find_llvm()
        if self.row.is_wasm:
            custom = ("--strip-all", "--remove-section=target_features")
            return len(_run([llvm.tool("llvm-strip"), *custom, artefact, "-o", "-"]))
        text, data, *_ = _run([llvm.tool("llvm-size"), artefact]).splitlines()[1].split()
        return int(text) + int(data)

    def _settings(self) -> list[str]:
        row, root, project, llvm = self.row, self.root, self.project, find_llvm()
        theirs = [root / source for source in project.commands()]
        ours = [self._own / source for source in row.own_sources]
        flags = [*project.flags, *row.compile_flags, *LTO[self.lto], f"-fmacro-prefix-map={root}/="]
        lists = {
            "NAME": [self.name],
            "SOURCES": ours if row.library else [*theirs, *ours],
            "LIBRARY_SOURCES": theirs if row.library else [],
            "COMPILE_FLAGS": [f"-I{root / f[2:]}" if f.startswith("-I") else f for f in flags],
            "LINK_FLAGS": [
                *_LINK,
                *([] if row.is_wasm else ["-Wl,--icf=all"]),
                *LTO[self.lto],
                *row.link_flags,
            ],
            "CMAKE_C_COMPILER": [llvm.clang],
            "CMAKE_CXX_COMPILER": [llvm.tool("clang++")],
            "CMAKE_CXX_STANDARD": [project.standard.removeprefix("c++")],
        }
        return [f"-D{key}={';'.join(map(str, values))}" for key, values in lists.items()]


def _run(command: list[Any], stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout.decode(errors='replace')}")
    return done.stdout
