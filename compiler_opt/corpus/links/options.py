"""The options of GNU ld, lld and wasm-ld, as far as a replay must understand them."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


class Role(enum.Enum):
    INPUT = enum.auto()  # an object, a library or a script, named by its path
    LIBRARY = enum.auto()  # named for a search
    FOLDER = enum.auto()  # to search
    SCRIPT = enum.auto()
    READ = enum.auto()  # any other file that the linker reads
    WRITTEN = enum.auto()  # a file that the link cannot do without writing
    DROPPED = enum.auto()  # of no effect on the size, or set by the replay itself
    KEPT = enum.auto()


def _each(role: Role, names: str) -> dict[str, Role]:
    return dict.fromkeys(names.split(), role)


# Those that take a value: after `=`, or as the next word.
_WITH_VALUE = {
    **_each(Role.LIBRARY, "l library"),
    **_each(Role.FOLDER, "L library-path"),
    **_each(Role.SCRIPT, "T script dT default-script"),
    **_each(Role.WRITTEN, "out-implib"),
    **_each(
        Role.READ,
        """R just-symbols version-script dynamic-list export-dynamic-symbol-list in-implib
        symbol-ordering-file call-graph-ordering-file section-ordering-file lto-sample-profile
        irpgo-profile allow-undefined-file""",
    ),
    **_each(
        Role.DROPPED,
        """o output Map dependency-file reproduce why-extract print-archive-stats sysroot oformat
        print-symbol-order print-symbol-counts retain-symbols-file compress-debug-sections
        orphan-handling error-handling-script rpath-link y trace-symbol plugin load-pass-plugin
        thinlto-cache-dir thinlto-cache-policy thinlto-jobs thread-count lto-obj-path
        opt-remarks-filename opt-remarks-passes opt-remarks-format time-trace-file""",
    ),
    **_each(
        Role.KEPT,
        """m z e entry u undefined undefined-glob require-defined wrap defsym init fini h soname
        rpath I dynamic-linker f auxiliary F filter audit P depaudit exclude-libs b format A O G
        export-dynamic-symbol hash-style image-base Ttext Tdata Tbss Ttext-segment section-start
        keep-unique sort-section unresolved-symbols pack-dyn-relocs target2 error-limit icf mllvm
        plugin-opt export export-if-defined features extra-features global-base table-base
        initial-heap initial-memory max-memory page-size keep-section""",
    ),
}
_DROPPED_FLAG = re.compile(
    r"s|S|x|M|t|v|V|strip-(all|debug)|discard-all|verbose|trace|cref|stats|gdb-index|debug-names"
    r"|print-(map|memory-usage|gc-sections|icf-sections)|(no-)?threads|time-trace|save-temps"
    r"|fatal-warnings|color-diagnostics"
)
_DROPPED_PLUGIN_OPTION = re.compile(
    r"(cache-dir|cache-policy|jobs|obj-path|dwo_dir|stats-file|opt-remarks-[\w-]+|-rng-seed)=.*"
    r"|save-temps"
)
_JOINED = re.compile(r"-([lLTR])(.+)|-(o)(?!magic)(.+)", re.DOTALL)


@dataclass(frozen=True)
class Option:
    role: Role
    name: str  # without dashes; empty for an input
    value: str
    words: tuple[str, ...]  # as it was written

    def with_value(self, value: str) -> tuple[str, ...]:
        return (*self.words[:-1], self.words[-1].removesuffix(self.value) + value)


def parse(arguments: Sequence[str]) -> Iterator[Option]:
    # The path of a context-sensitive profile is read, unless the program is to write it.
    writes_profile = any(word.endswith("cs-profile-generate") for word in arguments)
    profiles = ("sample-profile=",) if writes_profile else ("sample-profile=", "cs-profile-path=")
    rest = iter(arguments)
    for word in rest:
        if not word.startswith("-"):
            yield Option(Role.INPUT, "", word, (word,))
            continue
        name, equals, value = word.lstrip("-").partition("=")
        words: tuple[str, ...] = (word,)
        if (name not in _WITH_VALUE or len(name) == 1) and (joined := _JOINED.fullmatch(word)):
            name, value = filter(None, joined.groups())
        elif name in _WITH_VALUE and not equals:
            value = next(rest, "")
            words = (word, value)
        role = _WITH_VALUE.get(name, Role.DROPPED if _DROPPED_FLAG.fullmatch(name) else Role.KEPT)
        if name in ("plugin-opt", "mllvm") and _DROPPED_PLUGIN_OPTION.fullmatch(value):
            role = Role.DROPPED
        elif name == "plugin-opt" and value.startswith(profiles):
            role, value = Role.READ, value.partition("=")[2]
        yield Option(role, name, value, words)
