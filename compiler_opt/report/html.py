"""A run's results as one HTML file, which needs no network and runs no script."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from compiler_opt import files
from compiler_opt.corpus import rebuild
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.importance import Importance, rank_features
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy
from compiler_opt.report import chart, wording
from compiler_opt.report.result import FILE, TrainResult, load_result
from compiler_opt.report.text import percent, printable
from compiler_opt.rollout.changes import FunctionChange, function_changes, module_changes
from compiler_opt.rollout.snapshot import BASELINE, BEST, Snapshot, load_snapshot
from compiler_opt.toolchain.decisions import base_name
from compiler_opt.toolchain.workers import Workers

_FUNCTIONS = 12
_ENTRIES = 20
_PRODUCTS = (
    "corpus/clang-for-gcc",
    "corpus/toolchain.cmake",
    "policy",
    "policy.so",
    "policy.cmake",
    "policy-cc",
    "export",
    "policy-llvm",
)


def report(
    run: files.StrPath,
    *,
    out: files.StrPath | None = None,
    force: bool = False,
    workers: Workers = Workers(),
) -> Path:
    """Writes the report of a finished or running `train` or `run`; by default RUN/report.html."""
    run = Path(run)
    path = run / "report.html" if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise CompilerOptError(f"{path} is not an HTML file's name", "end --out with .html")
    result = load_result(run)
    rule.require_replaceable((path, kinds.REPORT), force=force)
    try:
        page = _environment().get_template("report.html.jinja").render(_facts(run, result, workers))
    except (TypeError, ValueError, OverflowError, jinja2.UndefinedError) as error:
        raise CompilerOptError(
            f"{run / FILE} is damaged ({error})", "restore it from a copy, or resume the run"
        ) from error
    with files.new_file(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return path


def _facts(run: Path, result: TrainResult, workers: Workers) -> dict[str, Any]:
    baseline = _snapshot(run / BASELINE)
    best = _snapshot(run / BEST) if result.beats_heuristic else baseline
    policy = load_policy(run / "policy") if is_policy(run / "policy") else None
    modules, shrank, grew = {}, list[FunctionChange](), list[FunctionChange]()
    if baseline and best:
        modules = module_changes(baseline, best)
        shrank, grew = function_changes(baseline, best, result.objective, _FUNCTIONS)
    evaluation = result.evaluation
    caveat = wording.caveat(evaluation)
    titles = [project.name for project in evaluation.projects]
    if not caveat:
        titles = [Path(artefact.path).name for artefact in evaluation.artefacts]
    passes = (policy and policy.passes) or Passes()
    entries = sorted(passes.entries, key=lambda function: -passes.saved.get(function, 0))
    symbols = [*_symbols([*shrank, *grew]), *wording.stack_symbols(evaluation)]
    symbols += [function.name for function in entries[:_ENTRIES]]
    with_clang = rebuild.read(run / "with-clang")
    has_both = with_clang and result.sizes and result.sizes[-1].bytes is not None
    own_passes = {function.name: knobs for function, knobs in passes.entries.items()}
    return {
        "title": ", ".join(titles[:4]) + (" and more" if len(titles) > 4 else ""),
        "mark": kinds.REPORT.mark,
        "measure": wording.measure(evaluation),
        "caveat": caveat,
        "stages": wording.stages(evaluation),
        "sizes": list(wording.size_cells(result.sizes)),
        "stack_base": wording.stack_base(evaluation),
        "frames_note": wording.frames_note(evaluation),
        "with_clang": with_clang,
        "original": result.sizes[0].bytes if has_both else None,  # without clang or LTO
        "own_passes": own_passes if policy and policy.passes else None,
        "result": result,
        "total": result.evaluation.total,
        "chart": chart.lay_out(result.curve, result.objective) if result.curve else None,
        "modules": modules,
        "shrank": shrank,
        "grew": grew,
        "has_calls": bool(baseline and best and len(baseline.calls) and len(best.calls)),
        "names": wording.readable_names(symbols, workers.clang),
        "policy": policy,
        "tuned": sum(map(len, policy.overrides.values())) if policy else 0,
        "passes": passes,
        "entries": entries[:_ENTRIES],
        "ranking": _ranking(policy, best),
        "run": run.absolute(),
        "products": {name for name in _PRODUCTS if (run / name).exists()},
    }


def _snapshot(path: Path) -> Snapshot | None:
    return load_snapshot(path) if path.exists() else None


def _ranking(policy: Policy | None, best: Snapshot | None) -> tuple[Importance, ...]:
    if policy is None or best is None or list(best.features) != policy.used_names:
        return ()
    if best.sample.shape[1] != sum(feature.width for feature in policy.used):
        return ()
    return rank_features(policy, best.sample)


def _symbols(changes: Iterable[FunctionChange]) -> Iterator[str]:
    for change in changes:
        yield change.symbol
        yield from (edge.other for edge in change.callees + change.callers)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("compiler_opt.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals["frame"] = chart
    environment.filters.update(
        percent=percent,
        fit=wording.fit,
        knobs=wording.knobs,
        base_name=base_name,
        unknown=wording.unknown,
        thousands="{:,.0f}".format,
        duration=_duration,
        shell=lambda value: shlex.quote(str(value)),
        setting=lambda value: value if isinstance(value, str) else json.dumps(value),
    )
    return environment


def _printable(value: Any) -> Any:
    if isinstance(value, markupsafe.Markup | jinja2.Undefined):
        return value
    return printable(str(value))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
