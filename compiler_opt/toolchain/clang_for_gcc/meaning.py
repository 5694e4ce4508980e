"""Finds the units that would not mean under clang what they mean under GCC.

The two must agree, under the unit's flags, on the size, alignment and sign of types, on the layout
of sample structures, and on the macros that tell the ABI, floating point and hardening. The source,
as GCC preprocesses it, must have no attribute or pragma that clang lacks. The unit's own file must
have no code, other than directives, under a test of `__clang__`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence

from .compiles import BUILT_IN_HEADERS, HEADERS, Ask, Translation, choosing, without
from .words import inputs, options

# The flags that may be lost. They shape GCC's messages, its side files or its optimiser's
# choices. Any other that clang does not act on is taken to change what the code does.
_HARMLESS = re.compile(
    r"""-W(?![ap],).* | -g.* | --param.* | -dump.* | -aux-info.* | -imultilib.* | -std=.*
    | -Wa,(-a[cdghlmns]*(=.*)? | --?g.* | --noexecstack | -W | --(no-|fatal-)?warn.*)
    | -m(tune=.* | arch=_.* | fpu=auto | abi=sysv | fp16-format=ieee | slow-flash-data
        | (no-)?sched-prolog | (no-)?shorten-memrefs | branch-cost=.* | (no-)?riscv-attribute
        | small-data-limit=.* | (no-)?save-restore)
    | -f(no-)?(
        diagnostics.* | analyzer.* | max-errors.* | show-column | track-macro-expansion.*
        | callgraph-info.* | cyclomatic-complexity | dump-.* | opt-info.* | var-tracking.*
        | .*debug.* | dwarf2-cfi-asm | canonical-system-headers | working-directory | pch-.*
        | deps-.* | profile-(use|correction).* | auto-profile.* | whole-program
        | tree-.* | ipa-.* | ira-.* | sched.* | selective-sched.* | modulo-sched.* | align-.*
        | g?cse.* | rerun-.* | .*inlin(e|ing).* | reorder-(blocks.*|functions) | .*loop.*
        | graphite.* | devirtualize.* | split-(paths|wide-types.*|ivs.*) | shrink-wrap.*
        | if-conversion2? | peephole2? | defer-pop | caller-saves | crossjumping | ivopts | web
        | expensive-optimizations | rename-registers | strength-reduce | section-anchors
        | printf-return-value | optimize-strlen | conserve-stack | allow-store-data-races
        | thread-jumps | tracer | d[cs]e | forward-propagate | guess-branch-probability
        | code-hoisting | store-merging | predictive-commoning | vect-cost-model.*
        | merge-constants | branch-count-reg | cprop-registers | ssa-.* | hoist-adjacent-loads
        | combine-stack-adjustments | compare-elim | auto-inc-dec | gnu-unique | function-cse)
    """,
    re.VERBOSE,
)
# Clang takes these without a word, and does nothing.
_IGNORED_IN_SILENCE = re.compile(
    r"-fstack-check(?!=no).*|-fnon-call-exceptions|-fkeep-inline-functions"
)
# Attributes that clang may lack, and that only inform GCC's warnings or its optimiser.
_HARMLESS_ATTRIBUTES = {
    *("access", "artificial", "assume_aligned", "designated_init", "externally_visible", "leaf"),
    *("fd_arg", "fd_arg_read", "fd_arg_write", "gcc_struct", "no_icf", "noclone", "nonstring"),
    *("nonnull_if_nonzero", "null_terminated_string_arg", "simd", "tainted_args"),
    *("warn_if_not_aligned", "warn_unused"),
    # C++ has these itself. They are met where they share brackets with one of GNU's.
    *("nodiscard", "maybe_unused", "likely", "unlikely", "no_unique_address"),
}
# Clang ignores an `interrupt` attribute with any other argument, such as a vendor's own.
_INTERRUPTS = {"", "IRQ", "FIQ", "SWI", "ABORT", "UNDEF", "machine", "supervisor"}
_PRAGMA = re.compile(
    r"^#\s*pragma\s+(GCC\s+(?:optimize|target)|scalar_storage_order|long_calls)\b", re.MULTILINE
)
_ATTRIBUTE = re.compile(r"\b__attribute(?:__)?\s*\(\s*\(|\[\[(?=[^\]]*\b(?:__)?gnu(?:__)?\s*:)")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\w+(?!\w|\s*::?)|[()\]]')
_LINE_MARKER = re.compile(r'^# \d+ "(.*)".*$', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_IS_CLANG = re.compile(r"\b__(clang|llvm)_")
_FACT = re.compile(r'\.ascii\s+"(fact|flag) (.*) is [$#]?(.*)"')
_FINDS_HEADERS = re.compile(r"-[DUI]|-i(system|quote|dirafter|nclude|macros|prefix|withprefix)")


def objection(
    command: Sequence[str],
    language: str,
    clang: str,
    made: Translation,
    refused: Collection[str],
    ask: Ask,
    folder: str = "",
) -> str | None:
    """Why the unit that this GCC command compiles must stay with GCC, if it must.

    `made` is the command's translation, and `refused` are the flags that clang does not take.
    The command runs in `folder`.
    """
    words = [*made.before, *made.own]
    lost = [*made.dropped, *(flag for flag in refused if without(words, [flag]) != words)]
    lost += filter(_IGNORED_IN_SILENCE.fullmatch, words)
    probe = (f"-x{language}", "-Os", "-S", "-o", "-", os.path.join(HEADERS, "facts.h"))
    system = [w for o in options(made.own) if o[0].startswith("-isystem") for w in o]
    own = [*choosing(made.own), *(w for w in made.own if w.startswith(("-cl-", "-nostdlibinc")))]
    flags = without([*made.before, *own, *system, *made.after], refused)
    by_clang, warnings = ask((clang, *flags, *probe))
    said = re.findall(r"warning: .*(?:support|unused|ignor).*", warnings)
    lost += (flag for flag in words if flag[:2] in ("-f", "-m") and f"'{flag}'" in "".join(said))
    for flag in lost:
        if not _HARMLESS.fullmatch(flag):
            return f"clang does not act on {flag}"
    by_gcc = ask((command[0], *choosing(command[1:]), *system, *probe))[0]
    if not by_gcc:  # it is not installed
        return None
    if not by_clang:
        return "clang cannot be compared with GCC under its flags"
    ours, theirs = _facts(by_clang), _facts(by_gcc)
    for name in (name for name in theirs if ours.get(name, theirs[name]) != theirs[name]):
        return f"{name} is {theirs[name]} with GCC and {ours[name]} with clang"
    return _in_source(command, language, (clang, *flags), ask) or _code_for_one_compiler(
        command, folder
    )


def _code_for_one_compiler(command: Sequence[str], folder: str) -> str | None:
    """Looks in the unit's own file for code, other than directives, under a test for clang."""
    for path in (path for path, language in inputs(command).items() if language):
        with open(os.path.join(folder, path), encoding="latin-1") as file:
            text = _COMMENT.sub(" ", file.read().replace("\\\n", ""))
        asks: list[bool] = []  # for each open #if: whether it tests for clang
        for line in filter(None, map(str.strip, text.splitlines())):
            directive = re.match(r"#\s*(\w*)", line)
            name, tests = directive[1] if directive else "", bool(_IS_CLANG.search(line))
            if name.startswith("if"):
                asks.append(tests)
            elif asks and name.startswith("elif"):
                asks[-1] |= tests
            elif asks and name == "endif":
                asks.pop()
            elif not directive and any(asks):
                return "its source has other code for clang than for GCC"
    return None


def _facts(assembly: str) -> dict[str, str]:
    facts = {}
    for kind, name, value in _FACT.findall(assembly):
        if value == name or kind == "flag":
            value = "undefined" if value == name else "defined"
        facts[name] = str(int(value, 16)) if value.startswith("0x") else value
    return facts


def _in_source(command: Sequence[str], language: str, clang: Sequence[str], ask: Ask) -> str | None:
    """Reads the unit as GCC sees it, since a source can hide from clang, or silence it."""
    finding = [word for o in options(command[1:]) if _FINDS_HEADERS.match(o[0]) for word in o]
    sources = [path for path, its_language in inputs(command).items() if its_language]
    text = ask((command[0], *choosing(command[1:]), *finding, "-E", f"-x{language}", *sources))[0]
    pieces = _LINE_MARKER.split(text)
    text = "".join(
        pieces[at + 1]
        for at in range(1, len(pieces), 2)
        if not BUILT_IN_HEADERS.search(os.path.normpath(os.path.dirname(pieces[at])))
    )
    if pragma := _PRAGMA.search(text):
        return f"clang ignores #pragma {pragma[1]}"
    attributes = set(attributes_in(text))
    for name, argument in sorted(attributes):
        if name == "interrupt" and argument not in _INTERRUPTS:
            return f'clang ignores the attribute interrupt("{argument}")'
    names = sorted({name for name, _ in attributes} - _HARMLESS_ATTRIBUTES)
    if not names:
        return None
    questions = " ".join(f"has __has_attribute({name})" for name in names)
    header = os.path.join(HEADERS, "questions.h")
    answer = ask((*clang, f"-x{language}", "-E", "-P", f"-DQUESTIONS={questions}", header))[0]
    answers = re.findall(r"\bhas (\d+)", answer)
    unknown = [name for at, name in enumerate(names) if answers[at : at + 1] in ([], ["0"])]
    return f"clang ignores the attribute {unknown[0]}" if unknown else None


def attributes_in(text: str) -> Iterator[tuple[str, str]]:
    """Each GNU attribute in preprocessed source, with the first string among its arguments.

    `__attribute__((cold, __section__(".boot")))` gives ("cold", "") and ("section", ".boot").
    """
    for start in _ATTRIBUTE.finditer(text):
        depth = 0
        found: dict[str, str] = {}
        for token in (match[0] for match in _TOKEN.finditer(text, start.end())):
            depth += (token == "(") - (token == ")")
            if depth < 0 or (depth == 0 and token == "]"):
                break
            if depth == 0 and token not in (")", "using"):
                name = token.strip("_")
                found[name] = ""
            elif token[0] == '"' and found and not found[name]:
                found[name] = token[1:-1]
        yield from found.items()
