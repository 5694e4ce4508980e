"""Compiles a pinned project from source, as a user's build would."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_opt.corpus.catalogue import PublicProject
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Objects:
    paths: list[Path]
    cpu_seconds: float


def cpu_seconds(command: Sequence[Any], **options: Any) -> float:
    """User and system time of a command that must succeed."""
    with subprocess.Popen(command, **options) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return usage.ru_utime + usage.ru_stime


def compile_variants(
    project: PublicProject,
    variants: Mapping[str, Sequence[str]],
    out: Path,
    launchers: Mapping[str, str] | None = None,
) -> dict[str, Objects]:
    """By variant: the project with its flags. A unit's variants run in turn, to share any noise.

    `launchers` gives, for some variants, a program that goes before the compiler.
    """
    clang, commands = find_llvm().clang, list(project.commands().values())
    before = {name: [program] for name, program in (launchers or {}).items()}
    out.mkdir(parents=True, exist_ok=True)

    def compile_unit(index: int) -> dict[str, float]:
        return {
            name: cpu_seconds(
                [
                    *before.get(name, ()),
                    clang,
                    *commands[index],
                    *variants[name],
                    "-o",
                    out / f"{name}-{index}.o",
                ],
                cwd=project.folder,
            )
            for name in sorted(variants, reverse=index % 2 == 1)
        }

    with ThreadPoolExecutor(Workers().count) as threads:
        times = list(threads.map(compile_unit, range(len(commands))))
    return {
        name: Objects(
            [out / f"{name}-{index}.o" for index in range(len(commands))],
            sum(unit[name] for unit in times),
        )
        for name in variants
    }
