"""Makes a corpus from the commands of a build.

Each unit is compiled once, in its own folder and with its own flags, to IR that no pass has
touched. Nothing is written into the source or build tree. In a command:

- No shell is run; of `cd x && cc -c a.c && ...` the compile is taken. Response files, up to 1,000,
  are expanded by clang's rules: a backslash escapes any character, in single quotes too.
- A launcher, such as ccache, `env` or `NAME=value`, is dropped. So are flags that write files,
  warnings, and `-fpass-plugin`, so a build that uses a policy is measured against the heuristic.
- `-x LANGUAGE` and `g++` decide the language, before the file's suffix does. Assembly and other
  languages are skipped and counted.
- C++20 modules are taken. A precompiled header's source is included, so it need not be built.
- Profiles and sanitizer lists apply. Those that the optimiser reads are copied into the corpus.
- One compile that is listed several times, or under its headers as Bazel's extractor does, is one
  module. One source compiled in two ways is two, the second named `NAME~2`.

Three modules are then compiled both from the corpus and by their own command, and a difference in
size is reported. AddressSanitizer can cause one, by putting the module's path into the object. A
command that cannot be repeated elsewhere, such as one with coverage, `-Xclang` or a precompiled
header, is verified by the job that its compiler says it would run.

After an interruption, the finished units wait in `.CORPUS.unfinished` beside the corpus.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus import free_bytes as table
from compiler_opt.corpus import rebuild
from compiler_opt.corpus.builds.folder import Build, find_build
from compiler_opt.corpus.builds.plan import (
    SIZE_LEVELS,
    Failure,
    LeftToGcc,
    Plan,
    failure_of,
    narrowed,
    own_compiler,
    plan,
)
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Compilers, Kind
from compiler_opt.corpus.description import DESCRIPTION, PROJECTS, Description, write_description
from compiler_opt.corpus.emit import Emitted, FrontEnd
from compiler_opt.corpus.format import is_corpus, load_projects
from compiler_opt.corpus.links.capture import Capture
from compiler_opt.corpus.links.inputs import Unusable
from compiler_opt.corpus.links.selection import NOT_FOR_SIZE, NoLinks, Selection, read_steps
from compiler_opt.corpus.links.verify import Replayed, verify_links
from compiler_opt.corpus.route.choice import Choice, NoRoute, choose
from compiler_opt.corpus.route.search import changed
from compiler_opt.corpus.sample import Verified, verify_sample
from compiler_opt.corpus.store import obtain_all, open_store
from compiler_opt.corpus.writer import Writer
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.clang_for_gcc.words import has_lto
from compiler_opt.toolchain.link.replay import response_file
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.module import Lto
from compiler_opt.toolchain.workers import Workers

_ESTIMATE = "no link is known, so each project is linked whole, with no unused code removed"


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
    artefacts: tuple[Replayed, ...] = ()
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # why, by artefact
    estimate: str | None = None  # with no artefacts: what measuring the corpus will assume
    with_clang: rebuild.WithClang | None = None  # for a GCC build, or one that is given LTO
    left_to_gcc: dict[str, str] = dataclasses.field(default_factory=dict)  # why, by source
    outside_lto: dict[str, str] = dataclasses.field(default_factory=dict)  # why, by source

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
    artefacts: Sequence[str] = (),
    links: Sequence[str] = (),
    no_links: bool = False,
    lto: Lto = None,
    free_bytes: bool = False,
    force: bool = False,
    workers: Workers = Workers(),
) -> Extraction:
    """Writes the corpus of a build folder, a recording, a compile_commands.json or a folder of IR.

    `include`, `exclude` and the values of `projects` are regular expressions, searched in each
    unit's source and object path. `opt_level` ("Oz" or "Os") and `flags` are added to every
    compile. Unless `workers` names a clang, the build's own is used if it can be. Units that do
    not compile are left out, and listed in the result.

    The build's own links are captured too. `artefacts` are regular expressions that choose among
    their outputs, and `links` are link commands, as run in the build folder. With `no_links` or
    `projects`, or if no link is known, sizes will be an estimate.

    `lto` ("full" or "thin") gives LTO to a build that has none. With `free_bytes`, the build is
    also linked with other flags, for the table that `adapt` and `run` print.
    """
    if lto not in (None, "full", "thin"):
        raise CompilerOptError(f"{lto!r} is no kind of LTO", "use --lto full or --lto thin")
    rule.require_replaceable((out, kinds.CORPUS), inputs=[database], force=force)
    corpus = Path(out).resolve()
    include, exclude, artefacts, links = (
        [given] if isinstance(given, str) else given
        for given in (include, exclude, artefacts, links)
    )
    if is_corpus(database) and not Path(database, DESCRIPTION).exists():
        if include or exclude or projects or opt_level or flags or artefacts or links or lto:
            raise CompilerOptError(
                f"{os.fspath(database)} is a folder of IR, with no commands to select or change",
                f"leave those options out, then edit {PROJECTS}",
            )
        return _copy_bare(Path(database).resolve(), corpus, find_llvm(workers.clang), force)
    if (artefacts or links or lto) and (projects or no_links):
        raise CompilerOptError(
            "--artefact, --link and --lto need real links, which --project and --no-links turn off",
            "leave out one or the other",
        )
    build = find_build(database)
    select = functools.partial(
        plan,
        build.path,
        folder=build.folder if build.kind else None,
        include=include,
        exclude=exclude,
        projects=projects,
        opt_level=opt_level,
        flags=flags,
    )
    notes = []
    with rule.forcing(force):
        result = None
        if (build.kind or artefacts or links or lto) and not (projects or no_links):
            try:
                result = _with_links(
                    build, select, artefacts, links, corpus, workers, lto, free_bytes
                )
            except NoLinks as error:
                if artefacts or links or lto:
                    raise
                notes.append(f"The build's own links are not used: {error}")
        result = result or _without_links(build, select, corpus, workers)
    with_clang = rebuild.read(corpus)
    if opt_level and not with_clang:
        notes.append(f"Every unit was given -{opt_level}. Build with it when you use the policy.")
    return dataclasses.replace(result, notes=(*result.notes, *notes), with_clang=with_clang)


def extract_units(
    units: Sequence[Unit], out: files.StrPath, *, workers: Workers = Workers()
) -> Extraction:
    """Writes the corpus of these compiles, all or nothing. They link in the order given."""
    return _extract(Plan(units), Path(out).resolve(), find_llvm(workers.clang), workers, None)


def _with_links(
    build: Build,
    select: Callable[..., Plan],
    patterns: Sequence[str],
    link_commands: Sequence[str],
    corpus: Path,
    workers: Workers,
    lto: Lto,
    free_bytes: bool,
) -> Extraction:
    with progress.stage(f"reading {build.origin}"):
        steps, given = read_steps(build, link_commands)
        everything = select(compiles=steps.compiles.values())
        llvm, notes = _compiler(everything, build, workers)
        selection = Selection(build, steps, given, patterns, llvm)
        selection.drop_without({unit.object_path for unit in everything.units})
    front_end = FrontEnd(llvm, workers.limits, everything.headers, Compilers(llvm), True)
    with open_store(front_end, corpus) as store:
        compiled_before = 0
        while True:  # ends when the links that are left all work, or none is left
            planned = narrowed(everything, selection.objects)
            try:
                if not planned.units:
                    raise Unusable(dict.fromkeys(selection.shipped, NOT_FOR_SIZE))
                choice = choose(selection, planned, store, lto, workers.count)
                compiled = compiled_before = min(
                    choice.compiled + compiled_before, len(choice.units)
                )
                with rule.new_folder(corpus, kinds.CORPUS) as folder:
                    writer = Writer(store, folder, workers.count)
                    replayed = _capture(selection, choice, writer, planned, build, free_bytes)
                    result = _result(writer, planned, choice.emitted, compiled, choice.failed)
                break
            except Unusable as error:
                try:
                    selection.drop(error.causes)
                except NoLinks as last:
                    if isinstance(error, NoRoute):  # an estimate would hide what is wrong
                        raise CompilerOptError(last.message, NoRoute.FIX) from None
                    raise
    if (choice.failed or "excluded" in planned.skipped) and not choice.route:
        notes.append(
            "Units that are left out are linked as the build compiles them with no policy. "
            "If you give them the policy too, the rebuilt sizes will differ from those reported."
        )
    taken = {artefact.path for artefact in replayed}
    return dataclasses.replace(
        result,
        notes=(*notes, *choice.notes, *selection.notes(), *result.notes),
        left_to_gcc=result.left_to_gcc | choice.sources_that_go("own"),
        outside_lto=choice.sources_that_go("clang"),
        artefacts=replayed,
        left_out={name: why for name, why in selection.left_out.items() if name not in taken},
    )


def _capture(
    selection: Selection,
    choice: Choice,
    writer: Writer,
    planned: Plan,
    build: Build,
    free_bytes: bool,
) -> tuple[Replayed, ...]:
    """Writes the modules and the links, and what goes with them. Raises Unusable."""
    route, originals, own = choice.route, choice.router.originals, selection.finder
    finder = route.finder if route else own
    capture = Capture(finder, writer, selection.names, choice.units, choice.emitted, originals)
    capture.write(selection.outputs, selection.shipped, planned.units[0].project)
    replayed = verify_links(capture, own.drafts, route.images if route else {})
    if route:
        for output in selection.shipped:
            capture.keep_original(output)
        shipped = {o: selection.names[o] for o in selection.outputs if o in selection.shipped}
        linking = rebuild.Linking(own.steps, route, selection.objects, shipped, originals.images)
        made = {choice.router.units[path]: choice.emitted[u] for path, u in choice.units.items()}
        rebuild.write(writer.folder, writer.store.front_end, planned, made, build.folder, linking)
    if free_bytes:
        drafts = {output: own.drafts[output] for output in selection.outputs}
        earlier, units = writer.store.corpus, choice.emitted.values()
        table.write(writer.folder, earlier, choice.router, drafts, selection.shipped, units)
    return replayed


def _without_links(
    build: Build, select: Callable[..., Plan], corpus: Path, workers: Workers
) -> Extraction:
    with progress.stage(f"reading {build.path.name}"):
        steps = Steps()
        if build.database is None:
            steps.add(build.commands())
        planned = select(compiles=None if build.database else steps.compiles.values())
    llvm, notes = _compiler(planned, build, workers)
    result = _extract(planned, corpus, llvm, workers, build.folder)
    return dataclasses.replace(result, notes=(*notes, *result.notes))


def _compiler(planned: Plan, build: Build, workers: Workers) -> tuple[Llvm, list[str]]:
    """The clang to use, and a note if it is not the build's."""
    if not planned.units:
        raise failure_of(planned.failed, f"no unit of {build.path} could be read")
    compiler, own = own_compiler(planned.units)
    chosen = workers.clang or os.environ.get("COMPILER_OPT_CLANG")
    llvm = own if own and not chosen else find_llvm(workers.clang)
    if own and own.major == llvm.major:
        return llvm, []
    return llvm, [
        f"The build uses {compiler}; its commands were run with clang {llvm.major}. "
        f"A policy takes effect only if you build with clang {llvm.major}."
    ]


def _extract(
    planned: Plan, corpus: Path, llvm: Llvm, workers: Workers, build: Path | None
) -> Extraction:
    """Writes a corpus with no links. Units of no `build` folder must all compile."""
    strict = build is None
    for name in {unit.project for unit in planned.units}:
        if not re.fullmatch(r"[^./\0][^/\0]*", name) or name in (DESCRIPTION, PROJECTS):
            raise CompilerOptError(
                f"{name!r} cannot name a project", "use a plain name, with no slash or leading dot"
            )
    rule.require_replaceable((corpus, kinds.CORPUS))
    front_end = FrontEnd(llvm, workers.limits, planned.headers, Compilers(llvm, asks=not strict))
    with open_store(front_end, corpus) as store:
        of_gcc = {u for u in planned.units if build and front_end.compilers.kind(u) is Kind.GCC}
        gcc_lto = any(has_lto(unit.as_built) for unit in of_gcc)
        is_translated = cc1.opt_level(planned.added) == "O0"  # the user has chosen no level
        lto: Lto = "full" if gcc_lto else None
        units = {u: changed(u, is_translated, lto) if u in of_gcc else u for u in planned.units}
        emitted, compiled, failed = obtain_all(store, list(units.values()), workers.count, strict)
        if not emitted and not any(isinstance(failure, LeftToGcc) for failure in failed):
            headline = f"clang {llvm.major} could compile none of the units"
            raise failure_of([*planned.failed, *failed], headline)
        with rule.new_folder(corpus, kinds.CORPUS) as folder:
            writer = Writer(store, folder, workers.count, planned.assembly)
            writer.write([unit for unit in units.values() if unit in emitted], emitted)
            if emitted and not writer.projects:
                raise CompilerOptError(
                    "the LTO link kept no code, since nothing is exported",
                    "include the unit that defines main",
                )
            result = _result(writer, planned, emitted, compiled, failed)
            notes = (*result.notes, *planned.notes, *_several_programs(writer))
            if build:
                notes += tuple(_repeated_sources(emitted))
            if build and of_gcc and not gcc_lto:  # for LTO, the launcher must know the link
                made = {unit: emitted[new] for unit, new in units.items() if new in emitted}
                rebuild.write(folder, front_end, planned, made, build, None)
    return dataclasses.replace(result, notes=notes, estimate=_ESTIMATE)


def _result(
    writer: Writer,
    planned: Plan,
    emitted: Mapping[Unit, Emitted],
    compiled: int,
    failed: Sequence[Failure],
) -> Extraction:
    """Verifies a sample of the corpus that `writer` wrote, and gives the account of it."""
    notes = []
    if dropped := sorted({flag for unit in emitted.values() for flag in unit.dropped}):
        notes.append(
            f"Left out, as they change no meaning and clang does not take them: {' '.join(dropped)}"
        )
    if fast := sum(cc1.opt_level(unit.arguments) not in SIZE_LEVELS for unit in emitted.values()):
        notes.append(
            f"{fast} of {len(emitted)} units are optimised for speed. A policy decides in them "
            "only with --cold-only, and only where clang reads a profile."
        )
    for project, kind in writer.linked_as.items():
        hint = " Separate them with --project." if kind.startswith("several") else ""
        notes.append(f"LTO: {project} was linked as {kind}.{hint}")
    bare_metal = any("linux" not in unit.triple for unit in emitted.values())
    if "a program" in writer.linked_as.values() and (bare_metal or planned.others or failed):
        notes.append(
            "Warning: code is missing from the corpus if only a linker script, a unit that is left "
            "out or assembly that the build does not list reaches it, as with interrupt handlers. "
            "Give the build folder, a recording or --link, so that the real link is used."
        )
    verified, remarks = verify_sample(writer)
    return Extraction(
        corpus=writer.store.corpus,
        clang=writer.store.front_end.llvm.clang,
        projects={name: len(group) for name, group in writer.projects.items()},
        compiled=compiled,
        reused=len(emitted) - compiled,
        skipped=dict(planned.skipped),
        failed=(*planned.failed, *(f for f in failed if not isinstance(f, LeftToGcc))),
        left_to_gcc={f.source: f.cause for f in failed if isinstance(f, LeftToGcc)},
        verified=verified,
        notes=(*notes, *remarks),
    )


def _several_programs(writer: Writer) -> Iterator[str]:
    """A warning for each project that defines `main` more than once. LTO's note says so itself."""
    nm = writer.store.front_end.llvm.find_tool("llvm-nm")
    for project, modules in writer.projects.items():
        if nm is None or len(modules) < 2 or project in writer.linked_as:
            continue
        listing = response_file(writer.store.work / "modules", (f"./{m.name}.bc" for m in modules))
        command = [str(nm), "--extern-only", "--defined-only", "--just-symbol-name", listing]
        if (count := process.run(command, cwd=writer.folder).stdout.split().count(b"main")) > 1:
            yield (
                f"Warning: {project} defines main {count} times, so several programs are measured "
                "as one. Give the build folder or a recording, or separate them with --project."
            )


def _repeated_sources(emitted: Mapping[Unit, Emitted]) -> Iterator[str]:
    compiles = collections.Counter((u.project, u.source_path, e.triple) for u, e in emitted.items())
    if repeated := [source for (_, source, _), count in compiles.items() if count > 1]:
        more = f" and {len(repeated) - 1} more" * (len(repeated) > 1)
        yield (
            f"Warning: one project compiles {repeated[0]}{more} more than once. If that is for "
            "several configurations or programs, separate them with --include or --project."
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
    return Extraction(corpus, llvm.clang, {project.name: len(project.modules)}, estimate=_ESTIMATE)
