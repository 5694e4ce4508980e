"""A knob: one departure from LLVM's default pipeline, written `STAGE:ACTION:NAME`.

link:skip:instcombine#3       skip the third run of a pass in an LTO link; without #N, all runs
code:again:gvn                run a pass once more, just before the code generator
code:set:tail-merge-size=2    set one of LLVM's options
build:set:outliner-benefit-threshold=3    the same for the whole build
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from compiler_opt.toolchain import allowed

# A compile from its inliner on; the plugin's round in a full link; LLVM's IR passes in a link; and
# the code generator, in whichever of the two it runs. As `Stage` in cpp/knobs.h.
STAGES = ("compile", "round", "link", "code")
ACTIONS = ("skip", "again", "set")
_ANY_INSTANCE = 9999
_FORM = re.compile(r"(\w+):(\w+):([^#]+)(?:#([1-9]\d{0,3}))?")


@dataclass(frozen=True)
class Knob:
    """The parts of a knob."""

    stage: str
    action: str
    name: str
    instance: int  # 0 for every run of the pass
    in_llvm: str  # the pass's class or pipeline, or the option's setting
    reason: str

    @property
    def family(self) -> str:
        """The knob without its instance."""
        return f"{self.stage}:{self.action}:{self.name}"

    @functools.cached_property
    def topic(self) -> str:
        """The pass or the option. Knobs with one topic may overrule each other."""
        return self.family.partition("=")[0]

    @property
    def kind(self) -> str:
        """What stands for the knob in a network that does not know its instance."""
        return f"{self.family}#{_ANY_INSTANCE}" if self.instance else self.family


@functools.cache
def parse_knob(text: str) -> Knob:
    """Raises ValueError unless `text` is a knob on the allow-list."""
    if match := _FORM.fullmatch(text):
        stage, action, name, instance = match.groups()
        found = _allowed(stage, action).get(name)
        if found and (action == "skip" or not instance):
            return Knob(stage, action, name, int(instance or 0), *found)
    raise ValueError(f"{text!r} is not a change to LLVM's passes that a policy may make")


def toggled(knobs: frozenset[str], knob: str) -> frozenset[str]:
    """`knobs` without `knob` if it is there. If not, with it, in place of any that it overrules."""
    if knob in knobs:
        return knobs - {knob}
    subject = knob.partition("=")[0]  # an option, or every run of a pass
    return frozenset([knob, *(k for k in knobs if re.split("[=#]", k)[0] != subject)])


def families(stage: str, action: str) -> list[str]:
    """All the allowed knobs of this kind, without instances."""
    return [f"{stage}:{action}:{name}" for name in _allowed(stage, action)]


@functools.cache
def _allowed(stage: str, action: str) -> dict[str, tuple[str, str]]:
    if stage in STAGES[:-1] and action == "skip":
        return allowed.IR_PASSES
    if stage in STAGES[:-1] and action == "set":
        return {name: (name, reason) for name, (_, reason) in allowed.IR_OPTIONS.items()}
    if (stage, action) == ("code", "again"):
        reason = "later passes leave it more to do"
        return {name: (pipeline, reason) for name, pipeline in allowed.AGAIN.items()}
    reasons = {
        ("code", "skip"): allowed.MACHINE_PASSES,
        ("code", "set"): allowed.MACHINE_OPTIONS,
        ("build", "set"): allowed.BUILD_OPTIONS,
    }
    return {name: (name, reason) for name, reason in reasons.get((stage, action), {}).items()}
