"""Runs one command of a build, as `clang-for-gcc [CLANG_FLAG...] gcc -Os -c a.c`.

What is particular to the build is in `clang-for-gcc.json`, of `format_version` 2. Its `units` give
each source its way (`lto`, `clang`, `own` or `untouched`), and its `links` give lld's flags; both
go by the ends of paths. A corpus of version 1 holds its own launcher, which still runs.

Whatever clang or lld cannot do is left to the build's own command.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from . import compiles, links, meaning, words

NAME = "clang-for-gcc"
VERSION = 2  # of the settings

_MAKES_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-###", "-fsyntax-only"}
# A warning must not end a link that passes with the build's own linker.
_LENIENT = ("--no-fatal-warnings", "--orphan-handling=place")


class Launcher:
    def __init__(self, path: str, flags: Sequence[str], ahead: Sequence[str]) -> None:
        """`flags` are for clang, and `ahead` is the project's own launcher, such as ccache."""
        with open(f"{path}.json", encoding="utf-8") as file:
            self._build = json.load(file)
        if self._build["format_version"] != VERSION:
            raise ValueError("it is of another version")
        self._ahead = ahead
        self._flags = [flag for flag in flags if not flag.startswith("-fpass-plugin=")]
        plugins = [flag.partition("=")[2] for flag in flags if flag not in self._flags]
        if not plugins and self._build["plugin"]:
            plugins = [os.path.join(os.path.dirname(path), self._build["plugin"])]
        self._plugin = plugins[-1] if plugins else None

    def run(self, command: Sequence[str]) -> int:
        """Gives the exit status."""
        full = words.expanded(command)
        output = words.output_of(full)
        sources = [path for path, language in words.inputs(full).items() if language]
        named = map(os.path.abspath, [*sources, output or ""])
        is_check = any(map(words.COMPILER_CHECK.search, named))
        if is_check or not self._build["is_used"] or not _MAKES_NO_OBJECT.isdisjoint(full):
            return self._call(command)
        if "-c" in full and len(sources) == 1:
            return self._compile(full, sources[0], command)
        if "-c" in full:
            alone = [[w for w in full if w == s or w not in sources] for s in sources]
            statuses = (self._compile(c, sources[at], c) for at, c in enumerate(alone))
            return next(filter(None, statuses), 0) if sources else self._call(command)
        if not sources:
            return self._link(full, command)
        with tempfile.TemporaryDirectory() as scratch:  # it compiles and links in one
            flags = [w for o in words.options(full) if o[0] not in ("-o", *sources) for w in o]
            flags = [word for word in flags if word not in words.inputs(full)]
            for at, source in enumerate(sources):
                made = os.path.join(scratch, f"{at}-{os.path.basename(source)}.o")
                step = [*flags, "-c", source, "-o", made]
                if status := self._compile(step, source, step, output):
                    return status
                full = [made if word == source else word for word in full]
            return self._link(full, full)

    def _compile(
        self, full: Sequence[str], source: str, given: Sequence[str], output: str | None = None
    ) -> int:
        """`full` is the command `given`, with its response files read."""
        way = self._way(source, output or words.output_of(full) or "")
        if way == "untouched":
            return self._call(given)
        own = [*given, *["-fno-lto"] * words.has_lto(full)]
        added = list(self._build["added"])
        levels = [option[0] for option in words.options([*full, *added]) if option[0][:2] == "-O"]
        language = words.inputs(full)[source]
        if way == "own" or language not in ("c", "c++") or levels[-1:] not in (["-Os"], ["-Oz"]):
            return self._call(own)
        is_gcc = self._build["is_gcc"] and "clang" not in os.path.basename(full[0])
        added += [*self._build["translated"] * is_gcc, *self._flags]
        if way == "lto":  # with machine code too, for every tool and link that takes no bitcode
            added += [f"-flto={self._build['lto']}", "-ffat-lto-objects"]
        if self._plugin:
            added += [f"-fpass-plugin={self._plugin}", "-mllvm", self._seed()]
        if not is_gcc:
            return self._call([*full, *added])
        machine, added = compiles.machine_flags_apart(added)
        full = [*full, *machine]
        clang = self._tool("clang")
        made = compiles.translate(full, language, clang, _ask)
        refused = self._build["refused"].get(f"{made.target} {language}", ())
        why = meaning.objection(full, language, clang, made, refused, _ask)
        if not why:
            flags = [word for word in made.own if not word.startswith(("-Werror", "-save-temps"))]
            flags = [*made.before, *self._headers_as_text(flags), *made.after, *added]
            mode = ["--driver-mode=g++"] * (language == "c++")
            command = [*self._ahead, clang, *mode, *compiles.without(flags, refused)]
            why = _failure([*command, "-Wno-everything"])
        return self._instead(own, f"{source} stays with GCC", why)

    def _link(self, full: Sequence[str], given: Sequence[str]) -> int:
        # On bare metal only clang's objects say that the stack holds no code, and GNU ld warns.
        strict = any(word[:4] == "-Wl," and "-fatal-warnings" in word for word in full)
        own = [*given, *["-Wl,-z,noexecstack"] * (strict and self._build["is_gcc"])]
        output = words.output_of(full) or "a.out"
        ends = [end for end in self._build["links"] if _ends_with(output, end)]
        if not ends:
            return self._call(own)
        jobs = [full] if words.is_linker(full[0]) else links.jobs_in(_ask((*full, "-###"))[1])
        if not jobs:
            return self._call(own)
        link = self._build["links"][max(ends, key=len)]
        added = [*link["flags"], *_LENIENT]
        if self._plugin:
            added += [f"--load-pass-plugin={self._plugin}", f"-mllvm={self._seed()}"]
        with tempfile.TemporaryDirectory() as scratch:
            arguments = links.for_lld(words.expanded(jobs[-1][1:]), added)
            if link["mends_scripts"]:
                arguments = links.with_scripts_mended(arguments, scratch)
            why = _failure([self._tool("ld.lld"), *arguments])
        return self._instead(own, f"{output} is linked without LTO", why)

    def _way(self, source: str, output: str) -> str:
        """How the extraction made this unit. One that it has not seen stays out of LTO."""
        parts = os.path.abspath(output).split("/")
        fitting = [
            (len(unit["source"]), bool(unit["output"]), unit["way"])
            for unit in self._build["units"]
            if _ends_with(source, unit["source"]) and unit["output"] in ("", *parts)
        ]
        return max(fitting)[2] if fitting else "clang"

    def _headers_as_text(self, arguments: Sequence[str]) -> list[str]:
        """Clang's driver would read the header that GCC has precompiled."""
        found: list[str] = []
        for option in words.options(arguments):
            if option[0] == "-include":
                header = option[1]
                if not os.path.exists(header):
                    header = self._build["headers"].get(header, header)
                option = ("-Xclang", "-include", "-Xclang", header)
            found += option
        return found

    def _seed(self) -> str:
        """An option that changes with the policy, and no code. Caches do not hash a plugin."""
        with open(self._plugin or os.devnull, "rb") as file:
            return f"-rng-seed={int(hashlib.sha256(file.read()).hexdigest()[:15], 16)}"

    def _tool(self, name: str) -> str:
        """Where the extraction found a tool of LLVM, or else the same version on PATH."""
        major = self._build["llvm"]
        found = shutil.which(self._build["tools"][name]) or shutil.which(f"{name}-{major}")
        if not found:
            sys.exit(f"{NAME}: {name}-{major} is not installed. Install it, or put it on PATH.")
        return found

    def _instead(self, own: Sequence[str], what: str, why: str | None) -> int:
        """Runs the build's own command, if there is a reason `why` ours has not done the work."""
        status = self._call(own) if why else 0
        if why and not status:
            print(f"{NAME}: warning: {what}: {why}. Run compiler-opt again.", file=sys.stderr)
        return status

    def _call(self, command: Sequence[str]) -> int:
        return subprocess.run(["env", *self._ahead, *command], close_fds=False).returncode


def _ends_with(path: str, end: str) -> bool:
    return os.path.abspath(path).endswith(f"/{end}")


def _failure(command: Sequence[str]) -> str | None:
    """Runs a command. Gives its first error if it fails, and else passes its messages on."""
    done = subprocess.run(["env", *command], stderr=subprocess.PIPE)
    said = done.stderr.decode(errors="replace")
    if not done.returncode:
        sys.stderr.write(said)
        return None
    lines = [line for line in said.splitlines() if "error" in line] or said.splitlines()
    return lines[0] if lines else f"exit status {done.returncode}"


def _ask(command: tuple[str, ...]) -> tuple[str, str]:
    done = subprocess.run(command, capture_output=True, env={**os.environ, "LC_ALL": "C"})
    return ("", "") if done.returncode else (os.fsdecode(done.stdout), os.fsdecode(done.stderr))


def split(arguments: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The launcher's arguments as clang's flags, the project's own launcher, and the command.

    `--compiler=PATH` among the flags names a compiler that its name does not give away.
    """
    start = next((at for at, word in enumerate(arguments) if word[:1] != "-"), len(arguments))
    flags = [word for word in arguments[:start] if not word.startswith("--compiler=")]
    named = [word.partition("=")[2] for word in arguments[:start] if word not in flags]
    rest = list(arguments[start:])
    at = next((at for at, word in enumerate(rest) if word in named), None)
    if at is None:
        at = int(len(rest) > 1 and words.has_compiler_name(rest[1]))
    return flags, rest[:at], rest[at:]


def main(path: str, arguments: Sequence[str]) -> None:
    """`path` is the launcher's own."""
    flags, ahead, command = split(arguments)
    if not command:
        sys.exit(f"usage: {NAME} [CLANG_FLAG...] GCC ARGUMENT...")
    try:
        sys.exit(Launcher(path, flags, ahead).run(command))
    except OSError as error:
        sys.exit(f"{NAME}: {error.filename or command[0]}: {error.strerror}")
    except (ValueError, KeyError) as error:
        sys.exit(f"{NAME}: {path}.json is damaged ({error}); extract the corpus again")
