"""Generated programs under random policies link, keep their frames, and print what -Oz prints."""

import dataclasses
import random

import pytest
from programs import CORTEX_M, Program, generate
from random_policies.policies import asking, with_random_passes
from support import constant_policy

from compiler_opt.policy.policy import MAX_FRAME_GROWTH
from compiler_opt.toolchain.decisions import PHASES, name_key
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.llvm import find_llvm

DEVIRTUALISED = ("-fwhole-program-vtables", "-fvisibility=hidden")
CFI = ("-fsanitize=cfi", "-fno-sanitize-ignorelist", "-fvisibility=hidden")
BUILDS = [
    (22, "c", "none", ()),
    (22, "c", "none", ("-Os",)),
    (22, "c", "thin", ()),
    (22, "c", "full", ("-g",)),
    (22, "c", "full", CFI),
    (22, "c", "mixed", ()),
    (22, "cpp", "none", ("-g",)),
    (22, "cpp", "thin", DEVIRTUALISED),
    (22, "cpp", "full", ("-g", *DEVIRTUALISED)),
    (22, "cpp", "full", CFI),
    (22, "c", "none", CORTEX_M),
    (22, "c", "full", (*CORTEX_M, "-g")),
    (19, "c", "thin", CORTEX_M),
    (19, "c", "none", ()),
    (19, "cpp", "thin", ()),
    (19, "cpp", "full", ("-g", *CFI)),
]


def frames(binary):
    largest = {}
    for name, size in Elf(binary).frames().items():
        largest[name_key(name)] = max(size, largest.get(name_key(name), 0))
    return largest


def random_phases(chance):
    modes = {phase: ["network", "network", "heuristic"] for phase in PHASES}
    modes |= {phase: ["network", "heuristic", "defer"] for phase in PHASES if "pre" in phase}
    return {**{phase: chance.choice(modes[phase]) for phase in PHASES}, "no-lto": "network"}


@pytest.mark.parametrize("seed", range(len(BUILDS)))
def test_a_program_works_under_any_policy(seed, random_policy, tmp_path):
    major, language, lto, flags = BUILDS[seed % len(BUILDS)]
    files = generate(seed, language == "cpp", cfi=CFI[0] in flags, firmware=CORTEX_M[0] in flags)
    program = Program(find_llvm(f"clang-{major}"), tmp_path, files, lto, flags)
    plain, expected = program.build(), program.output()
    before, chance = frames(plain), random.Random(seed)
    assert before and len(set(expected.split())) > 20
    untrained = random_policy("extended", seed)
    for name, policy, draws, phases in [
        ("always", constant_policy(untrained, 5), None, dict.fromkeys(PHASES, "network")),
        ("never", constant_policy(untrained, -5), None, random_phases(chance)),
        ("sampled", untrained, seed, random_phases(chance)),
    ]:
        policy = dataclasses.replace(policy, phases=phases, link_round=True, growth_limit=8)
        binary = program.build(asking(policy) if draws is not None else policy, seed=draws)
        assert program.output() == expected, name
        assert binary != plain or name != "always"
        growth = [size - before[key] for key, size in frames(binary).items() if key in before]
        assert max(growth) <= MAX_FRAME_GROWTH, name
    # Only a real link can hold entries to the bound on frames, so here they just have to work.
    assert program.build(with_random_passes(policy, program.logs(), chance), seed=seed) != binary
    assert program.output() == expected
