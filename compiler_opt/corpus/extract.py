"""Makes a corpus from the commands of a build."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus.builds.database import find_database
from compiler_opt.corpus.builds.plan import Failure, Plan, own_compiler, plan
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.description import DESCRIPTION, Description, write_description
from compiler_opt.corpus.emit import Emitted, FrontEnd, UnitError
from compiler_opt.corpus.format import is_corpus, load_projects
from compiler_opt.corpus.store import Store, open_store
from compiler_opt.corpus.writer import Writer, Written
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.toolchain.compile import PLAIN, CompileError, compile_module
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import run_each
from compiler_opt.toolchain.workers import Workers

__all__ = ["Extraction", "Failure", "Unit", "Verified", "extract", "extract_units"]

_SAMPLE = 3


@dataclass(frozen=True)
class Verified:
    """A module's bytes, under the heuristic, by two routes."""

    module: str
    own_bytes: int  # from the build's own command, or from its LTO link
    corpus_bytes: int


@dataclass(frozen=True)
class Extraction:
    corpus: Path
    clang: Path  # the one to train with, since a plugin fits only its own version
    projects: dict[str, int]  # modules in each
    compiled: int = 0  # units; the others were unchanged since the last extraction
    reused: int = 0
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)  # by reason
    failed: tuple[Failure, ...] = ()
    verified: tuple[Verified, ...] = ()
    notes: tuple[str, ...] = ()  # ways in which the corpus may differ from the build

    @property
    def modules(self) -> int:
        return sum(self.projects.values())


def extract(
    database: files.StrPath,
    out: files.StrPath,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    projects: Mapping[str, str] | None = None,
    opt_level: str | None = None,
    flags: Sequence[str] = (),
    force: bool = False,
    workers: Workers = Workers(),
) -> Extraction:
    """Writes the corpus of a compile_commands.json, of its build folder, or of a folder of IR.

    `include`, `exclude` and the values of `projects` are regular expressions, searched in each
    unit's source and object path. `opt_level` ("Oz" or "Os") and `flags` are added to every
    command. Unless `workers` names a clang, the build's own is used if it can be. Units that do
    not compile are left out, and listed in the result.
    """
    rule.require_replaceable((out, kinds.CORPUS), inputs=[database], force=force)
    corpus = Path(out).resolve()
    if is_corpus(database) and not Path(database, DESCRIPTION).exists():
        if include or exclude or projects or opt_level or flags:
            raise CompilerOptError(
                f"{os.fspath(database)} is a folder of IR, with no commands to select or change",
                f"leave those options out, then edit {DESCRIPTION}",
            )
        return _copy_bare(Path(database).resolve(), corpus, find_llvm(workers.clang), force)
    path = find_database(database)
    with progress.stage(f"reading {path.name}"):
        planned = plan(
            path,
            include=[include] if isinstance(include, str) else include,
            exclude=[exclude] if isinstance(exclude, str) else exclude,
            projects=projects,
            opt_level=opt_level,
            flags=flags,
        )
    if not planned.units:
        raise _failure_of(planned.failed, f"no unit of {path} could be read")
    compiler, own = own_compiler(planned.units)
    chosen = workers.clang or os.environ.get("COMPILER_OPT_CLANG")
    llvm = own if own and not chosen else find_llvm(workers.clang)
    notes = []
    if own is None or own.major != llvm.major:
        notes.append(
            f"The build uses {compiler}; its commands were run with clang {llvm.major}. "
            f"A policy takes effect only if you build with clang {llvm.major}."
        )
    if opt_level:
        notes.append(f"Every unit was given -{opt_level}. Build with it when you use the policy.")
    with rule.forcing(force):
        result = _extract(planned, corpus, llvm, workers, strict=False)
    return dataclasses.replace(result, notes=(*notes, *result.notes))


def extract_units(
    units: Sequence[Unit], out: files.StrPath, *, workers: Workers = Workers()
) -> Extraction:
    """Writes the corpus of these compiles, all or nothing. They link in the order given."""
    return _extract(
        Plan(units), Path(out).resolve(), find_llvm(workers.clang), workers, strict=True
    )


def _extract(planned: Plan, corpus: Path, llvm: Llvm, workers: Workers, strict: bool) -> Extraction:
    for name in {unit.project for unit in planned.units}:
        if not re.fullmatch(r"[^./\0][^/\0]*", name) or name == DESCRIPTION:
            raise CompilerOptError(
                f"{name!r} cannot name a project", "use a plain name, with no slash or leading dot"
            )
    rule.require_replaceable((corpus, kinds.CORPUS))
    with open_store(FrontEnd(llvm, workers.limits, planned.headers), corpus) as store:
        emitted, compiled, failed = _emit_all(store, planned.units, workers.count, strict)
        failed = [*planned.failed, *failed]
        if not emitted:
            raise _failure_of(failed, f"clang {llvm.major} could compile none of the units")
        with rule.new_folder(corpus, kinds.CORPUS) as folder:
            writer = Writer(store, folder, workers.count)
            writer.write([unit for unit in planned.units if unit in emitted], emitted)
            modules = [module for group in writer.projects.values() for module in group]
            if not modules:
                raise CompilerOptError(
                    "the LTO link kept no code, since nothing is exported",
                    "include the unit that defines main",
                )
            verified, unverified = _verify(store.front_end, folder, modules, workers.count)
    return Extraction(
        corpus=corpus,
        clang=llvm.clang,
        projects={name: len(group) for name, group in writer.projects.items()},
        compiled=compiled,
        reused=len(emitted) - compiled,
        skipped=dict(planned.skipped),
        failed=tuple(failed),
        verified=verified,
        notes=(*_notes(emitted, writer.linked_as, verified), *unverified),
    )


def _emit_all(
    store: Store, units: Sequence[Unit], jobs: int, strict: bool
) -> tuple[dict[Unit, Emitted], int, list[Failure]]:
    """The units that now have IR, how many compiles that took, and the failures."""
    alike = collections.defaultdict(list)  # a unit of several projects is compiled once
    for unit in units:
        alike[store.key(unit)].append(unit)
    emitted: dict[Unit, Emitted] = {}
    shared: dict[Emitted, Emitted] = {}
    failed: list[Failure] = []
    compiled = 0

    def obtain(group: list[Unit]) -> tuple[Emitted, bool] | Failure:
        try:
            return store.obtain(group[0])
        except UnitError as error:
            return Failure(group[0].source_path, error.message)

    def take(group: list[Unit], outcome: tuple[Emitted, bool] | Failure) -> None:
        nonlocal compiled
        stage.advance()
        if not isinstance(outcome, Failure):
            emitted.update(dict.fromkeys(group, shared.setdefault(outcome[0], outcome[0])))
            compiled += outcome[1] * len(group)
        elif strict:
            raise CompilerOptError(
                f"cannot compile {outcome.source}:\n{outcome.cause}",
                "check the flags, and that the target's headers are installed",
            )
        else:
            failed.append(outcome)

    with progress.stage("extracting", len(alike)) as stage:
        run_each(obtain, alike.values(), jobs, take)
    return emitted, compiled, failed


def _verify(
    front_end: FrontEnd, folder: Path, modules: Sequence[Written], jobs: int
) -> tuple[tuple[Verified, ...], list[str]]:
    """The sizes of a sample, and a note for each of it that gives no object file."""
    count = min(_SAMPLE, len(modules))
    sample = [modules[(2 * n + 1) * len(modules) // (2 * count)] for n in range(count)]

    def check(written: Written) -> Verified | str:
        name, origin = written.name, written.origin
        module = Module(name, folder / f"{name}.bc", written.arguments, lto=written.lto)
        try:
            size = compile_module(front_end.llvm, module, PLAIN, front_end.limits).size
            own = origin if isinstance(origin, int) else front_end.own_size(origin)
        except (CompileError, UnitError) as error:
            return f"{name} could not be verified, and may be set aside: {error.message}"
        return Verified(name, own, size)

    outcomes: list[Verified | str] = []
    with progress.stage("verifying a sample"):
        run_each(check, sample, jobs, lambda _, outcome: outcomes.append(outcome))
    verified = tuple(outcome for outcome in outcomes if isinstance(outcome, Verified))
    return verified, [outcome for outcome in outcomes if isinstance(outcome, str)]


def _notes(
    emitted: Mapping[Unit, Emitted], linked_as: Mapping[str, str], verified: Sequence[Verified]
) -> tuple[str, ...]:
    notes = []
    if dropped := sorted({flag for unit in emitted.values() for flag in unit.dropped}):
        notes.append(f"Left out, because clang does not take them: {' '.join(dropped)}")
    for project, kind in linked_as.items():
        hint = " Separate them with --project." if kind.startswith("several") else ""
        notes.append(f"LTO: {project} was linked as {kind}.{hint}")
    notes += [
        f"{v.module} gives {v.corpus_bytes} bytes from the corpus but {v.own_bytes} from its own "
        "command, so measured savings may be off by as much."
        for v in verified
        if v.corpus_bytes != v.own_bytes
    ]
    return tuple(notes)


def _failure_of(failed: Sequence[Failure], headline: str) -> CompilerOptError:
    lines = [f"{failure.source}: {failure.cause}" for failure in failed[:3]]
    return CompilerOptError(
        "\n".join([f"{headline} ({len(failed)} failed)", *lines]),
        "build once, so that generated files exist; give clang what it lacks with --flags",
    )


def _copy_bare(source: Path, corpus: Path, llvm: Llvm, force: bool) -> Extraction:
    if corpus.is_relative_to(source):
        raise CompilerOptError(
            f"{corpus} would become part of the folder of IR {source}", "give --out another place"
        )
    (project,) = load_projects([source], llvm)
    with rule.new_folder(corpus, kinds.CORPUS, force) as folder:
        for module in project.modules:
            (folder / module.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module.bitcode, folder / f"{module.name}.bc")
            (folder / f"{module.name}.cmd").write_bytes(os.fsencode("\0".join(module.arguments)))
        write_description(folder, Description({project.name: [m.name for m in project.modules]}))
    return Extraction(corpus, llvm.clang, {project.name: len(project.modules)})
