"""`run` on real builds, each then rebuilt with policy.cmake, measured and run again."""

from __future__ import annotations

import argparse
import functools
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, table
from compiler_opt.corpus.catalogue import PublicProject, public_projects
from compiler_opt.toolchain.llvm import find_llvm

_PROGRAMS = Path(__file__).with_name("programs")
_LTO = {"none": (), "thin": ("-flto=thin",), "full": ("-flto",)}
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
    stdin: str = "PKG-INFO"  # a file of the project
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
}


_APART = ("library", "firmware", "wasm")  # from the sum over programs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shipped").add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    add("--lto", nargs="+", choices=_LTO, default=list(_LTO), help="default: all")
    add("--per-module", type=int, default=30, metavar="N", help="compiles (default: 30)")
    add("--run-flag", action="append", default=[], metavar="FLAG", help="one more for `run`")


def measure(bench: Bench) -> str:
    options, lines = bench.options, []
    for lto in options.lto:
        results = {}
        for name in options.rows:
            key = "-".join(["shipped", name, lto, str(options.per_module), *options.run_flag])
            results[name] = bench.remember(key, functools.partial(_measure, bench, key, name, lto))
        programs = [r for name, r in results.items() if name not in _APART]
        if len(programs) > 1:
            results["all programs"] = {key: sum(r[key] for r in programs) for key in programs[0]}
        for name, r in results.items():
            sizes = (f"{r[key]:,}" for key in ("heuristic", "policy"))
            saved = f"{100 - 100 * r['policy'] / r['heuristic']:.2f}%"
            lines.append(
                [name, lto, r["modules"], r["compiles"], f"{r['seconds']:.0f}", *sizes, saved]
            )
    return table(["row", "LTO", "modules", "compiles", "seconds", "-Oz", "policy", "saved"], lines)


def _measure(bench: Bench, key: str, name: str, lto: str) -> dict[str, Any]:
    row, build, out = ROWS[name], bench.out / "builds" / key, bench.run_folder(key)
    (project,) = public_projects([row.project])
    artefact = f"lib{name}.so" if row.library else name
    settings = _settings(name, row, project, lto)

    def rebuilt(policy: Path | str) -> tuple[int, bytes]:
        """The artefact's shipped bytes, and what the program prints."""
        configure = ["cmake", "-GNinja", "-S", _PROGRAMS, "-B", build, *settings]
        _run(
            [
                *configure,
                f"-DCMAKE_PROJECT_INCLUDE={policy}" if policy else "-UCMAKE_PROJECT_INCLUDE",
            ]
        )
        _run(["cmake", "--build", build])
        program = str(build / ("client" if row.library else name))
        command = [program if word == "{}" else word for word in row.command]
        printed = _run(command, (project.folder / row.stdin).read_bytes())
        return _shipped_bytes(row, build / artefact), printed

    heuristic, expected = rebuilt("")
    chosen = ("--artefact", f"^{artefact}$")
    extracted = bench.command("extract", build, "--out", out.with_name(f"{key}-corpus"), *chosen)
    budget = ("--compiles", bench.options.per_module * extracted["modules"])
    started = time.monotonic()
    result = bench.command(
        "run", extracted["corpus"], "--out", out, *budget, *bench.options.run_flag
    )
    seconds = time.monotonic() - started
    policy, printed = rebuilt(out / "policy.cmake")
    if not expected or printed != expected:
        raise SystemExit(f"{key} prints nothing, or something else when built with the policy")
    (reported,) = result["artefacts"]
    if (reported["heuristic"], reported["policy"]) != (heuristic, policy):
        raise SystemExit(f"{key} was rebuilt from {heuristic} to {policy} bytes, not {reported}")
    return {
        "modules": extracted["modules"],
        "compiles": result["training"]["compiles"],
        "seconds": seconds,
        "heuristic": heuristic,
        "policy": policy,
    }


def _shipped_bytes(row: Row, artefact: Path) -> int:
    """By LLVM's tools, which share no code with the product."""
    llvm = find_llvm()
    if row.is_wasm:
        custom = ("--strip-all", "--remove-section=target_features")
        return len(_run([llvm.tool("llvm-strip"), *custom, artefact, "-o", "-"]))
    text, data, *_ = _run([llvm.tool("llvm-size"), artefact]).splitlines()[1].split()
    return int(text) + int(data)


def _settings(name: str, row: Row, project: PublicProject, lto: str) -> list[str]:
    root, llvm = project.folder, find_llvm()
    theirs = [root / source for source in project.commands()]
    ours = [_PROGRAMS / source for source in row.own_sources]
    flags = [*project.flags, *row.compile_flags, *_LTO[lto], f"-fmacro-prefix-map={root}/="]
    lists = {
        "NAME": [name],
        "SOURCES": ours if row.library else [*theirs, *ours],
        "LIBRARY_SOURCES": theirs if row.library else [],
        "COMPILE_FLAGS": [f"-I{root / f[2:]}" if f.startswith("-I") else f for f in flags],
        "LINK_FLAGS": [
            *_LINK,
            *([] if row.is_wasm else ["-Wl,--icf=all"]),
            *_LTO[lto],
            *row.link_flags,
        ],
        "CMAKE_C_COMPILER": [llvm.clang],
        "CMAKE_CXX_COMPILER": [llvm.tool("clang++")],
    }
    return [f"-D{key}={';'.join(map(str, values))}" for key, values in lists.items()]


def _run(command: list[Any], stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout.decode(errors='replace')}")
    return done.stdout
