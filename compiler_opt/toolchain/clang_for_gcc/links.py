"""Turns the command of a build's own linker into that of lld.

Where GNU ld differs on bare metal, lld is given `-z norelro`, `--target2=rel` and `--relax-gp`, and
none of the options for warnings. It gets a copy of the script in which a section that only reserves
room is `(NOLOAD)`, `(READONLY)` is gone, and `libc.a:` is `libc.a:*`. GNU ld's built-in script has
no equivalent, so a bare-metal link that names no script gets no LTO.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence

from .words import options, split_response_file

# What GCC adds for its own LTO or to choose a linker, and GNU ld's choice of warnings.
_OF_GCC = re.compile(r"-f(no-)?lto|-fuse-ld=|-fresolution=|--(no-)?warn-(?!unresolved|mismatch)")
# GNU ld's mark for an output section that is not to be written, which lld does not know.
_READ_ONLY = re.compile(r"\(\s*READONLY\s*\)(?=\s*:)")
# GNU ld takes `libc.a:` for every member of the archive, and lld for none.
_WHOLE_ARCHIVE = re.compile(r"(?<=[\w*]\.a):(?=[\s()])(?!\s*\{)")
_COMMENT = re.compile(r'"[^"\n]*"|(?<![\w*.-])/\*.*?\*/', re.DOTALL)
# An output section: its name and address, then its body.
_SECTION = re.compile(r"([^{};:]*):[^{};:]*\{([^{}]*)\}")
_INCLUDE = re.compile(r'\bINCLUDE\s+(?:"([^"]+)"|([^\s;]+))')
_TYPE = re.compile(r"\(\s*(NOLOAD|COPY|INFO|DSECT|OVERLAY|TYPE\b.*)\s*\)")
_ASSIGNMENT = re.compile(r"\s*(?:(?:PROVIDE\w*|HIDDEN)\s*\(\s*)?([\w.$]+)\s*\+?=|\s*ASSERT\b|\s*$")


def jobs_in(log: str) -> list[list[str]]:
    """The commands that a compiler has printed under -###."""
    return [split_response_file(line) for line in log.split("\n") if re.match(r" [^\s(]", line)]


def for_lld(arguments: Sequence[str], added: Sequence[str]) -> list[str]:
    """A linker's arguments without GCC's plugin, and with `added` at the end."""
    kept, rest = [], iter(arguments)
    is_gccs = any("liblto_plugin" in word for word in arguments)
    for word in rest:
        if word == "-plugin":
            next(rest, None)
        elif not (_OF_GCC.match(word) or (is_gccs and word.startswith("-plugin-opt="))):
            kept.append(word)
    return [*kept, *added]


def script_for_lld(script: str) -> str:
    """The script in words that mean to lld what these mean to GNU ld.

    A section that only reserves room, as for a heap, takes none in GNU ld's file. lld fills it
    with zeros, unless it is marked NOLOAD.
    """
    script = _WHOLE_ARCHIVE.sub(":*", _READ_ONLY.sub("", script))
    blanked = _COMMENT.sub(lambda comment: " " * len(comment[0]), script)
    for section in reversed(list(_SECTION.finditer(blanked))):
        statements = [_ASSIGNMENT.match(text) for text in section[2].split(";")]
        moves = any(statement and statement[1] == "." for statement in statements)
        if moves and all(statements) and not _TYPE.search(section[1]):
            script = f"{script[: section.end(1)]} (NOLOAD) {script[section.end(1) :]}"
    return script


def with_scripts_mended(arguments: Sequence[str], scratch: str) -> list[str]:
    """With a copy in `scratch` for each linker script that `script_for_lld` changes."""
    folders = ["", *("".join(o)[2:] for o in options(arguments) if o[0].startswith("-L"))]
    found = []
    for at, word in enumerate(arguments):
        name = re.sub(r"^(-T|--?script=)", "", word)
        is_script = name != word or arguments[at - 1] in ("-T", "--script") or word.endswith(".ld")
        copy = _mended(name, folders, scratch) if is_script else None
        found.append(word[: -len(name)] + copy if copy else word)
    return found


def _mended(
    name: str, folders: Sequence[str], scratch: str, within: Sequence[str] = ()
) -> str | None:
    """The path of the script's copy, or None if neither it nor one that it includes needs one."""
    path = next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None)
    if path is None or path in within:
        return None
    with open(path, "rb") as file:
        script = os.fsdecode(file.read())

    def included(line: re.Match[str]) -> str:
        copy = _mended(line[1] or line[2], folders, scratch, (*within, path))
        return f'INCLUDE "{copy}"' if copy else line[0]

    changed = _INCLUDE.sub(included, script_for_lld(script))
    if changed == script:
        return None
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".ld", delete=False) as copy:
        copy.write(os.fsencode(changed))
    return copy.name
