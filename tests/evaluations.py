"""A result with something in every field, for the tests of how results are shown."""

from compiler_opt.rollout.savings import (
    Artefact,
    Chain,
    ChainStep,
    Evaluation,
    Frame,
    Gains,
    Saving,
    Unknown,
)

_STEPS = (ChainStep("reset", 8), ChainStep("_Z1fIiEvv", 1200))


def firmware(second):
    """Two artefacts of a full LTO build, whose objects are bitcode. `second` names one."""
    return Evaluation(
        projects=(Saving("board", 2, 0, 0, 4000, 3800),),
        artefacts=(Artefact("boot.elf", 1000, 900, 40, 0), Artefact(second, 3000, 2900)),
        frames=(Frame("_Z1fIiEvv", 8, 208),),
        chains=(
            Chain(second, "reset", 1200, 1208, _STEPS[1:], _STEPS, (Unknown("pointer", "_Z1gv"),)),
        ),
        gains=Gains(link_round=20, start=100, training=50, tuning=30),
    )
