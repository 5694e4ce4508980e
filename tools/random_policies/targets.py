"""How to build a C program for each processor, and how to run it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from compiler_opt.toolchain import process

_QEMU = (
    *("-display", "none", "-nic", "none", "-chardev", "stdio,id=out"),
    *("-semihosting-config", "enable=on,chardev=out"),
)


@dataclass(frozen=True)
class Target:
    flags: tuple[str, ...]  # for clang, after the source
    run: tuple[str, ...]  # runs ./program


def host() -> Target:
    return Target(("-lm",), ("./program",))


def cortex_m0() -> Target:
    return _cortex_m("cortex-m0plus")


def cortex_m4() -> Target:
    return _cortex_m("cortex-m4")


def rv32() -> Target:
    cpu = ("-march=rv32imac", "-mabi=ilp32", "-msave-restore")
    flags = _with_picolibc("riscv64-unknown-elf", cpu, 0x80000000, 0x80400000)
    board = ("-M", "virt", "-bios", "none", "-device", "loader,file=program,cpu-num=0")
    return Target(("--target=riscv32-none-elf", *flags), ("qemu-system-riscv32", *board, *_QEMU))


TARGETS = {"host": host, "cortex-m0": cortex_m0, "cortex-m4": cortex_m4, "rv32": rv32}


def _cortex_m(name: str) -> Target:
    cpu = ("-mthumb", f"-mcpu={name}", "-mfloat-abi=soft")
    flags = ("--target=arm-none-eabi", *_with_picolibc("arm-none-eabi", cpu, 0, 0x20000000))
    return Target(flags, ("qemu-system-arm", "-M", "mps2-an386", "-kernel", "program", *_QEMU))


def _with_picolibc(triple: str, cpu: tuple[str, ...], rom: int, ram: int) -> tuple[str, ...]:
    def ask_gcc(question: str) -> str:
        return process.output_of([f"{triple}-gcc", *cpu, question], "find the libraries").strip()

    libc = Path("/usr/lib/picolibc", triple)
    folder = libc / "lib" / ask_gcc("-print-multi-directory")
    return (
        *(*cpu, f"-isystem{libc}/include", "-nostdlib"),
        f"-Wl,--defsym=ROM={rom},--defsym=RAM={ram},--gc-sections,-z,norelro",
        *("-Xlinker", f"--script={Path(__file__).with_name('picolibc.ld')}"),
        *(str(folder / name) for name in ("crt0-semihost.o", "libc.a", "libsemihost.a")),
        ask_gcc("-print-libgcc-file-name"),
    )
