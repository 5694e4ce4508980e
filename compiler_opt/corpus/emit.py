"""Runs one unit's own command, so that it gives IR and writes nothing into the build."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Compilers, Kind
from compiler_opt.corpus.compilers.refusals import refused_flags
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.bitcode import identify, require_measurable_format
from compiler_opt.toolchain.clang_for_gcc.compiles import without
from compiler_opt.toolchain.link.replay import lld_name
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Lto
from compiler_opt.toolchain.processors import require_processor
from compiler_opt.toolchain.readers import is_machine_code, read_sizes

_OUTPUT = cc1.Flags("-o ")
_SIDE_FILES = cc1.Flags(
    *("-MD", "-MMD", "-MP", "-MF ", "-MF*", "-MT ", "-MT*", "-MQ ", "-MQ*", "-MJ ", "-MJ*"),
    *("-Wp,-MD,*", "-Wp,-MMD,*", "-save-temps*", "--save-temps*", "--serialize-diagnostics "),
    *("-ftime-trace*", "-foptimization-record-file=*", "-fcrash-diagnostics-dir=*"),
    *("-fpass-plugin=*", "-gen-cdb-fragment-path ", "-fproc-stat-report*", "-aux-info "),
    *("-dumpdir ", "-dumpbase ", "-fdeps-*", "-fmodule-output*"),
)
_LISTING = re.compile(r"(?<=,)-a[cdghlmns]*(=[^,]*)?(,|$)")
# With one of these, a command writes into the build, or its code depends on the output's name.
_NOT_REPEATABLE = re.compile(
    r"-Xclang|--coverage|-fprofile-arcs|-ftest-coverage|-fmodules|-include-pch|-f(dump|opt-info).*="
)


class UnitError(CompilerOptError):
    """This unit cannot be compiled. Others may."""


class OtherMeaning(UnitError):
    """Clang would not make of this unit what GCC makes of it."""


@dataclass(frozen=True)
class Emitted:
    arguments: tuple[str, ...]  # of -cc1, for the IR
    lto: Lto
    dropped: tuple[str, ...]  # flags that clang does not know

    @property
    def triple(self) -> str:
        return cc1.values(self.arguments, "-triple")[-1]


@dataclass(frozen=True)
class FrontEnd:
    llvm: Llvm
    limits: process.Limits
    headers: Mapping[str, str]  # by precompiled file
    compilers: Compilers
    pre_link: bool = False  # the LTO link is known, so what comes before it is trained too

    def emit(self, unit: Unit, out: Path) -> tuple[Emitted, list[str]]:
        """Writes the unit's IR. Also gives every file that was read."""
        with files.scratch_folder() as scratch:
            rule = scratch / "rule"
            record = ["-dependency-file", str(rule), "-MT", "x", "-sys-header-deps"]
            job, dropped = self._compile(
                unit, lambda job: [*self._for_ir(job), *record, "-o", str(out)], scratch
            )
            read = _prerequisites(os.fsdecode(rule.read_bytes())) if rule.exists() else []
        is_gcc = self.compilers.kind(unit) is Kind.GCC
        if is_gcc and (why := self.compilers.objection(unit, dropped)):
            raise OtherMeaning(why)
        lto = _lto(job)
        optimised = bool(lto) and not self.pre_link
        if self.compilers.kind(unit) is not Kind.OURS:
            read += filter(None, [self.compilers.program(unit)])
        read += [unit.source, *cc1.files_read(job), *cc1.values(job, "-include-pch")]
        arguments = cc1.relocate(
            cc1.for_ir(job, self.pre_link),
            lambda path: None if optimised else os.path.join(unit.directory, path),
        )
        if optimised:  # the driver does not hand these on to the linker
            arguments = tuple(cc1.Flags("-mllvm ").removed_from(arguments))
        paths = sorted({os.path.join(unit.directory, path) for path in read})
        return Emitted(arguments, lto, dropped), paths

    def own_object(self, unit: Unit) -> bytes | None:
        """What the build's own command makes. None if it cannot be run without harm, or at all."""
        words = unit.as_built if self.compilers.kind(unit) is Kind.GCC else unit.arguments
        if not self.compilers.program(unit) or "-c" not in words:
            return None
        if any(map(_NOT_REPEATABLE.match, words)) or (self.headers and "-include" in words):
            return None
        with files.scratch_folder() as scratch:
            out = scratch / "unit.o"
            own_object(dataclasses.replace(unit, arguments=(*words, "-w")), out, self.limits)
            return out.read_bytes() if out.exists() else None

    def clang_object(self, unit: Unit) -> bytes:
        """What the clang in use makes of the unit, from source to object in one step."""
        with files.scratch_folder() as scratch:
            out = scratch / "unit.o"
            self._compile(unit, lambda job: [*job, cc1.object_action(job), "-o", str(out)], scratch)
            return out.read_bytes()

    def code_size(self, object_file: bytes) -> int:
        """Bitcode is measured by the code that lld makes of it without optimising."""
        if is_machine_code(object_file):
            return read_sizes(object_file).text_bytes()
        with files.scratch_folder() as scratch:
            (scratch / "in.o").write_bytes(object_file)
            processor = (identify(scratch / "in.o").triple or "").partition("-")[0]
            is_wasm = processor.startswith("wasm")
            command = [str(self.llvm.tool(lld_name(is_wasm))), *["-m", processor] * is_wasm]
            command += ["-r", "--lto-O0", "in.o", "-o", "out.o"]
            done = process.run(command, self.limits, cwd=scratch)
            if done.status != 0:
                raise UnitError(process.excerpt(done.stderr))
            return read_sizes((scratch / "out.o").read_bytes()).text_bytes()

    def _for_ir(self, job: list[str]) -> list[str]:
        action = [*cc1.Flags("-ffat-lto-objects").removed_from(job), "-emit-llvm-bc"]
        if _lto(job) and not self.pre_link:
            # With no known link, LTO's compile-time optimiser stays the heuristic's, and runs here.
            return action
        return [*cc1.LTO_OUTPUT.removed_from(action), "-disable-llvm-passes", "-emit-llvm-uselists"]

    def _compile(
        self, unit: Unit, action: Callable[[list[str]], list[str]], scratch: Path
    ) -> tuple[list[str], tuple[str, ...]]:
        """Runs `action` of the unit's -cc1 job. Gives that job, and the flags that had to go."""
        if not unit.directory.is_dir():
            raise UnitError(f"its folder {unit.directory} does not exist (was the build moved?)")
        command = self.compilers.command(unit)
        driver = dataclasses.replace(self.llvm, clang=command.driver)
        refused: set[str] = set()
        while True:
            arguments = without(command.arguments, refused)
            try:
                job = self._job(unit, driver, arguments)
                self._run(unit, action(job), scratch)
                return job, tuple(sorted({*command.dropped, *refused}))
            except cc1.Rejected as error:
                if not (more := refused_flags(error.stderr, arguments) - refused):
                    raise UnitError(error.message) from None
                refused |= more

    def _run(self, unit: Unit, job: Sequence[str], scratch: Path) -> None:
        command = [str(self.llvm.clang), *job, f"-fmodules-cache-path={scratch}"]
        done = process.run(command, self.limits, cwd=unit.directory)
        done.raise_for_disk(job[-1])
        if done.status != 0:
            raise cc1.Rejected(done)

    def _job(self, unit: Unit, driver: Llvm, arguments: Sequence[str]) -> list[str]:
        """The unit's -cc1 job without its outputs."""
        jobs = cc1.from_driver(driver, arguments, self.limits, unit.directory)
        if len(jobs) > 1:
            name = os.path.basename(unit.source)
            jobs = [job for job in jobs if os.path.basename(job[-1]) == name]
        if len(jobs) != 1:
            raise UnitError(f"it takes {len(jobs)} runs of the compiler, not one")
        require_measurable_format(cc1.values(jobs[0], "-triple")[-1], unit.source_path)
        require_processor(cc1.values(jobs[0], "-triple")[-1], unit.source_path)
        # Much that GCC warns of is an error in clang.
        job = [*cc1.without_outputs(jobs[0]), "-Wno-everything"]
        return self._headers_as_text(unit, job)

    def _headers_as_text(self, unit: Unit, job: list[str]) -> list[str]:
        """Precompiled headers may be unbuilt, stale or another compiler's. Reads their source."""
        job = list(job)
        folders = ["", *cc1.values(job, "-I"), *(w[2:] for w in job if w.startswith("-I"))]
        for at, flag in reversed(list(enumerate(job[:-1]))):
            if flag == "-include-pch":
                path = os.path.normpath(unit.directory / job[at + 1])
                stem = os.path.splitext(path)[0]
                header = stem if os.path.isfile(stem) else self.headers.get(path)
                included = {
                    os.path.normpath(unit.directory / h) for h in cc1.values(job, "-include")
                }
                if header:
                    job[at : at + 2] = [] if header in included else ["-include", header]
            elif flag == "-include" and not os.path.exists(unit.directory / job[at + 1]):
                # GCC finds NAME.gch on the include path, where NAME itself need not be.
                for folder in folders:
                    path = os.path.normpath(unit.directory / folder / f"{job[at + 1]}.gch")
                    job[at + 1] = self.headers.get(path, job[at + 1])
        return job


def own_object(unit: Unit, out: Path, limits: process.Limits) -> None:
    """Runs the unit's command with the build's own compiler and no policy. It writes only `out`."""
    arguments = _SIDE_FILES.removed_from(_OUTPUT.removed_from(unit.arguments))
    arguments = [_LISTING.sub("", w).rstrip(",") if w[:4] == "-Wa," else w for w in arguments]
    arguments = [word for word in arguments if word != "-Wa"]
    done = process.run([*arguments, "-o", str(out)], limits, cwd=unit.directory)
    done.raise_for_disk(out.parent.parent)
    if done.status != 0:
        raise UnitError(cc1.Rejected(done).message)


def _lto(job: Sequence[str]) -> Lto:
    mode = next((flag for flag in reversed(job) if re.fullmatch("-flto(=.*)?", flag)), None)
    return None if mode is None else "thin" if mode == "-flto=thin" else "full"


def _prerequisites(rule: str) -> list[str]:
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " "))[1:]
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
