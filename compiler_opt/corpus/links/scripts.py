"""The files that a linker script names."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator

from compiler_opt.toolchain.link.regions import without_comments

_NAME = r'"[^"]*"|[^\s"(),;]+'
_COMMAND = re.compile(
    rf"\b(INCLUDE)\s+({_NAME})"
    r'|\b(INPUT|GROUP|STARTUP|SEARCH_DIR)\s*\(((?:"[^"]*"|[^()"]|\([^()]*\))*)\)'
    r"|()(?<![^\s({])([\w./+-]+\.(?:o|obj|a))\s*\("
)
_ABSOLUTE = re.compile(r"""(?<![^\s(",])(=|\$SYSROOT)?/([^/\s"()]+)(?=/)""")


def mirrored(path: str) -> str:
    """Where a replay has the file that the build has at `path`.

    A relative path stays, since scripts match on it. An absolute one keeps its length, which counts
    in a program's size if it names a shared library that has no soname.
    """
    return f"~{path[1:]}" if path.startswith("/") else path


def named_files(script: str) -> Iterator[tuple[str, str]]:
    """(command, name), in order. The command is empty for a file that a section takes."""
    for match in _COMMAND.finditer(without_comments(script)):
        command, names = (group for group in match.groups() if group is not None)
        for name in re.findall(_NAME, names):
            if name != "AS_NEEDED":
                yield command, name.strip('"')


def with_paths_mirrored(script: str, sysroot: str, lies_in_sysroot: bool) -> str:
    def mirror(match: re.Match[str]) -> str:
        path = (sysroot if match[1] or lies_in_sysroot else "") + f"/{match[2]}"
        return mirrored(path) if os.path.isdir(path) else match[0]  # else a division, or /DISCARD/

    return _ABSOLUTE.sub(mirror, script)


def without_frame_records(script: str) -> str:
    """Discards `.stack_sizes` first of all, if a pattern such as `.stack*` might take it in.

    Only the objects that are measured have that section, so it must not count in an image.
    """
    text = without_comments(script)
    patterns = re.findall(r"\.[\w.]*\*", text)
    if "INCLUDE" in text or any(fnmatch.fnmatchcase(".stack_sizes", p) for p in patterns):
        return re.sub(r"\bSECTIONS\s*\{", r"\g<0> /DISCARD/ : { *(.stack_sizes) }", text, count=1)
    return script
