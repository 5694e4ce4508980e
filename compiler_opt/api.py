"""The public Python names, which docs/reference.md#python describes. Anything else may change.

A name is imported on first use, so TensorFlow loads only for the stages that need it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiler_opt.attribution.explain import explain as explain
    from compiler_opt.corpus.builds.recording import record as record
    from compiler_opt.corpus.catalogue import public_projects as public_projects
    from compiler_opt.corpus.extract import extract as extract
    from compiler_opt.corpus.fetch import fetch as fetch
    from compiler_opt.doctor import doctor as doctor
    from compiler_opt.errors import CompilerOptError as CompilerOptError
    from compiler_opt.evaluate import evaluate as evaluate
    from compiler_opt.export.check import check as check
    from compiler_opt.export.checks.findings import CheckError as CheckError
    from compiler_opt.export.export import export as export
    from compiler_opt.export.inspect import inspect as inspect
    from compiler_opt.export.launcher import launcher as launcher
    from compiler_opt.export.plugin import plugin as plugin
    from compiler_opt.features.vocab import vocab as vocab
    from compiler_opt.hyperparameters import configured as configured
    from compiler_opt.learn.shrink import shrink as shrink
    from compiler_opt.learn.trace import trace as trace
    from compiler_opt.learn.warmstart import warmstart as warmstart
    from compiler_opt.report.html import report as report
    from compiler_opt.run.commands import adapt as adapt
    from compiler_opt.run.commands import demo as demo
    from compiler_opt.run.commands import run as run
    from compiler_opt.run.commands import train as train
    from compiler_opt.run.commands import tune as tune
    from compiler_opt.toolchain.workers import Workers as Workers

_HOMES = {
    "CheckError": "export.checks.findings",
    "CompilerOptError": "errors",
    "Workers": "toolchain.workers",
    "adapt": "run.commands",
    "check": "export.check",
    "configured": "hyperparameters",
    "demo": "run.commands",
    "doctor": "doctor",
    "evaluate": "evaluate",
    "explain": "attribution.explain",
    "export": "export.export",
    "extract": "corpus.extract",
    "fetch": "corpus.fetch",
    "inspect": "export.inspect",
    "launcher": "export.launcher",
    "plugin": "export.plugin",
    "record": "corpus.builds.recording",
    "public_projects": "corpus.catalogue",
    "report": "report.html",
    "run": "run.commands",
    "shrink": "learn.shrink",
    "trace": "learn.trace",
    "train": "run.commands",
    "tune": "run.commands",
    "vocab": "features.vocab",
    "warmstart": "learn.warmstart",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"compiler_opt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
