"""Runs one unit's own command, so that it gives IR and writes nothing into the build."""

from __future__ import annotations

import dataclasses
import errno
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds.units import Unit, implied_flags
from compiler_opt.corpus.builds.zig import zig_behind
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.bitcode import identify, require_measurable_format
from compiler_opt.toolchain.link.replay import lld_name
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Lto
from compiler_opt.toolchain.readers import is_machine_code, read_sizes

# The driver acts on these itself, or splits the compile into several jobs for them.
_DRIVER_EFFECTS = cc1.Flags(
    *("-MJ ", "-MJ*", "-gen-cdb-fragment-path ", "-fproc-stat-report*", "-gen-reproducer*"),
    *("-save-temps*", "--save-temps*", "-no-integrated-cpp", "-fembed-bitcode*", "-S"),
    *("-fno-integrated-as", "-no-integrated-as", "-fmodule-output*", "-Werror*"),
)
_OUTPUT = cc1.Flags("-o ")
_SIDE_FILES = cc1.Flags(
    *("-MD", "-MMD", "-MP", "-MF ", "-MF*", "-MT ", "-MT*", "-MQ ", "-MQ*", "-MJ ", "-MJ*"),
    *("-Wp,-MD,*", "-Wp,-MMD,*", "-save-temps*", "--save-temps*", "--serialize-diagnostics "),
    *("-ftime-trace*", "-foptimization-record-file=*", "-fcrash-diagnostics-dir=*"),
    "-fpass-plugin=*",
)
_LISTING = re.compile(r"-Wa,(-a\w*(=[^,]*)?,?)+")


class UnitError(CompilerOptError):
    """This unit cannot be compiled. Others may."""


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
    pre_link: bool = False  # the LTO link is known, so what comes before it is trained too

    def emit(self, unit: Unit, out: Path) -> tuple[Emitted, list[str]]:
        """Writes the unit's IR. Also gives every file that was read."""
        job, dropped = self._job(unit)
        mode = next((flag for flag in reversed(job) if re.fullmatch("-flto(=.*)?", flag)), None)
        lto: Lto = None if mode is None else "thin" if mode == "-flto=thin" else "full"
        # With no known link, LTO's compile-time optimiser stays the heuristic's, and runs here.
        optimised = bool(lto) and not self.pre_link
        action = [*cc1.Flags("-ffat-lto-objects").removed_from(job), "-emit-llvm-bc"]
        if not optimised:
            action = cc1.LTO_OUTPUT.removed_from(action)
            action += ["-disable-llvm-passes", "-emit-llvm-uselists"]
        with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
            rule = Path(scratch, "rule")
            record = ["-dependency-file", str(rule), "-MT", "x", "-sys-header-deps"]
            self._run(unit, [*action, *record, "-o", str(out)], scratch)
            read = _prerequisites(os.fsdecode(rule.read_bytes())) if rule.exists() else []
        read += [unit.source, *cc1.files_read(job), *cc1.values(job, "-include-pch")]
        arguments = cc1.relocate(
            cc1.for_ir(job, self.pre_link),
            lambda path: None if optimised else os.path.join(unit.directory, path),
        )
        if optimised:  # the driver does not hand these on to the linker
            arguments = tuple(cc1.Flags("-mllvm ").removed_from(arguments))
        paths = sorted({os.path.join(unit.directory, path) for path in read})
        return Emitted(arguments, lto, dropped), paths

    def own_size(self, unit: Unit) -> int:
        """The bytes that the unit's command gives, from source to object in one step."""
        with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
            out = Path(scratch, "unit.o")
            job = self._job(unit)[0]
            self._run(unit, [*job, cc1.object_action(job), "-o", str(out)], scratch)
            return self.code_size(out.read_bytes())

    def code_size(self, object_file: bytes) -> int:
        """Bitcode is measured by the code that lld makes of it without optimising."""
        if is_machine_code(object_file):
            return read_sizes(object_file).text_bytes()
        with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
            Path(scratch, "in.o").write_bytes(object_file)
            processor = (identify(Path(scratch, "in.o")).triple or "").partition("-")[0]
            is_wasm = processor.startswith("wasm")
            command = [str(self.llvm.tool(lld_name(is_wasm))), *["-m", processor] * is_wasm]
            command += ["-r", "--lto-O0", "in.o", "-o", "out.o"]
            done = process.run(command, self.limits, cwd=Path(scratch))
            if done.status != 0:
                raise UnitError(process.excerpt(done.stderr))
            return read_sizes(Path(scratch, "out.o").read_bytes()).text_bytes()

    def _run(self, unit: Unit, job: Sequence[str], scratch: str) -> None:
        command = [str(self.llvm.clang), *job, f"-fmodules-cache-path={scratch}"]
        done = process.run(command, self.limits, cwd=unit.directory)
        if done.status == 0:
            return
        for code in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            if os.strerror(code) in done.stderr:
                raise OSError(code, os.strerror(code), job[-1])
        raise UnitError(cc1.Rejected(done).message)

    def _job(self, unit: Unit) -> tuple[list[str], tuple[str, ...]]:
        """The unit's -cc1 job without its outputs, and the flags that had to go."""
        if not unit.directory.is_dir():
            raise UnitError(f"its folder {unit.directory} does not exist (was the build moved?)")
        driver, arguments, dropped = self.llvm, _driver_arguments(unit), set()
        if zig_behind(unit.arguments[0], unit.directory):
            # Only its own driver knows the target, the headers and the flags that it adds.
            driver = dataclasses.replace(driver, clang=Path(unit.arguments[0]))
            arguments = arguments[len(implied_flags(unit.arguments[0])) :]
        while True:
            try:
                jobs = cc1.from_driver(driver, arguments, self.limits, unit.directory)
                break
            except cc1.Rejected as error:
                unknown = error.unknown.intersection(arguments)
                if not unknown:
                    raise UnitError(error.message) from None
                dropped |= unknown
                arguments = [argument for argument in arguments if argument not in unknown]
        if len(jobs) > 1:
            name = os.path.basename(unit.source)
            jobs = [job for job in jobs if os.path.basename(job[-1]) == name]
        if len(jobs) != 1:
            raise UnitError(f"it takes {len(jobs)} runs of the compiler, not one")
        require_measurable_format(cc1.values(jobs[0], "-triple")[-1], unit.source_path)
        # Much that GCC warns of is an error in clang.
        job = [*cc1.without_outputs(jobs[0]), "-Wno-everything"]
        return self._headers_as_text(unit, job), tuple(sorted(dropped))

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
    arguments = [word for word in arguments if not _LISTING.fullmatch(word)]
    done = process.run([*arguments, "-o", str(out)], limits, cwd=unit.directory)
    done.raise_for_disk(out.parent.parent)
    if done.status != 0:
        raise UnitError(cc1.Rejected(done).message)


def _driver_arguments(unit: Unit) -> list[str]:
    """The output's name stays, because --coverage puts it into the code."""
    arguments = _DRIVER_EFFECTS.removed_from(unit.arguments[1:])
    if "-c" not in arguments:
        arguments = [*_OUTPUT.removed_from(arguments), "-c"]
    # GCC's -flto=8 is a number of jobs. As plain C++, a module interface takes one job, not two.
    arguments = [re.sub(r"^(-flto)=\d+$|^((?:-x)?c\+\+)-module$", r"\1\2", a) for a in arguments]
    language = ["-xc++"] if unit.source.endswith((".cppm", ".ccm", ".cxxm")) else []
    return [*implied_flags(unit.arguments[0]), *language, *arguments]


def _prerequisites(rule: str) -> list[str]:
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " "))[1:]
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
