"""`compiler-opt doctor`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.doctor import Diagnosis

EXAMPLE = "compiler-opt doctor --clang clang-22"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    result = options.call(arguments)
    options.emit(arguments, result, _show)
    return 0 if result.healthy else 1


def _show(diagnosis: Diagnosis) -> None:
    print(f"{'python':11}{'ok':10}{diagnosis.python}")
    for trial in diagnosis.trials:
        lines = trial.detail.splitlines()
        if trial.fix:
            lines += [f"Needed for: {trial.needed_for}", f"Fix: {trial.fix}"]
        print(f"{trial.name:11}{trial.status:10}" + f"\n{'':21}".join(lines))
