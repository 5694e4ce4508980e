"""Builds each program plainly and under random policies. All builds must run alike.

A program that plain clang does not build, or whose plain build does not end well, is skipped. The
seed and a program's name settle its kind of LTO and its policies, so a failure can be repeated.
"""

from __future__ import annotations

import argparse
import collections
import os
import random
import shlex
import sys
import tempfile
from pathlib import Path

from compiler_opt.errors import CompilerOptError
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import PluginAdvisor
from compiler_opt.toolchain.decisions import parse_logs
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.threads import Threads
from random_policies import policies, sources
from random_policies.targets import TARGETS, Target

_LTO = ("-fno-lto", "-flto=thin", "-flto=full")
_PLAIN_RUN = process.Limits(seconds=2)  # many of csmith's programs never end
_POLICY_RUN = process.Limits(seconds=30)
SKIPPED, UNCHANGED, AGREED, FAILED = "skipped", "unchanged", "agreed", "failed"


def main() -> int:
    parser = argparse.ArgumentParser("tools/test-random-policies", description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", help="just these, such as csmith-7 or 20000112-1")
    add("--csmith", type=int, default=100, metavar="N", help="its programs (default: 100)")
    add("--torture", type=int, metavar="N", help="GCC's tests, drawn at random (default: all)")
    add("--policies", type=int, default=2, metavar="N", help="for each program (default: 2)")
    add("--target", choices=TARGETS, default="host", help="the others run in QEMU")
    add("--clang", default="clang-22")
    add("--seed", type=int, default=0)
    add("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    llvm, target = find_llvm(arguments.clang), TARGETS[arguments.target]()
    training_plugin(llvm)

    def outcomes(name: str) -> list[tuple[str, str]]:
        with tempfile.TemporaryDirectory(prefix="compiler-opt-") as folder:
            chance = random.Random(f"{arguments.seed} {name}")
            return compare(llvm, target, name, chance, arguments.policies, Path(folder))

    names, tally = arguments.programs or _drawn(arguments), collections.Counter[str]()
    shown = (FAILED, SKIPPED) if arguments.programs else (FAILED,)
    with Threads(arguments.jobs) as threads:
        for name, found in zip(names, threads.map(outcomes, names), strict=True):
            tally.update(verdict for verdict, _ in found)
            for why in (why for verdict, why in found if verdict in shown):
                again = [
                    f"--{k}={vars(arguments)[k]}" for k in ("target", "clang", "seed", "policies")
                ]
                print(f"{name}: {why}\n  {shlex.join([parser.prog, *again, name])}", flush=True)
    print(
        f"{len(names) - tally[SKIPPED]} programs, and {tally[SKIPPED]} skipped. Under a policy "
        f"{tally[AGREED]} builds changed and ran alike, {tally[UNCHANGED]} were the plain binary, "
        f"and {tally[FAILED]} failed."
    )
    return int(bool(tally[FAILED]) or tally[SKIPPED] == len(names))


def compare(
    llvm: Llvm, target: Target, name: str, chance: random.Random, count: int, folder: Path
) -> list[tuple[str, str]]:
    """For each of `count` policies: a verdict on the program `name`, and why if it failed."""
    lto, binary, plugin = chance.choice(_LTO), folder / "program", training_plugin(llvm)
    log = folder / "log"
    command = [str(llvm.clang), "-Oz", "-w", lto, "-fuse-ld=lld", "-o", binary.name]
    command += [*sources.source_of(name, folder), *target.flags]
    if (built := process.run(command, cwd=folder)).status != 0:
        return [(SKIPPED, f"plain clang does not build it:\n{process.excerpt(built.stderr)}")]
    plain, expected = binary.read_bytes(), process.run(target.run, _PLAIN_RUN, cwd=folder)
    if expected.status != 0:
        return [(SKIPPED, f"its plain build {_ending(expected)}")]
    command += [f"-fpass-plugin={plugin}", f"-Wl,--load-pass-plugin={plugin}"]

    def build(policy: Policy, seed: int) -> process.Finished:
        log.unlink(missing_ok=True)
        advisor = PluginAdvisor(blob.encode(policy), seed=seed)
        return process.run(command, env=advisor.environment(log), cwd=folder)

    def outcome() -> tuple[str, str]:
        policy, seed = policies.random_policy(chance), chance.getrandbits(31)
        built = build(policies.asking(policy), seed)
        if built.status == 0:
            logs = parse_logs(log.read_bytes()) if log.exists() else []
            built = build(policies.with_random_passes(policy, logs, chance), seed)
        if built.status != 0:
            return FAILED, f"with {lto} it does not build:\n{process.excerpt(built.stderr)}"
        if binary.read_bytes() == plain:
            return UNCHANGED, ""
        ran = process.run(target.run, _POLICY_RUN, cwd=folder)
        if ran.status != 0:
            return FAILED, f"with {lto} it {_ending(ran)}"
        if ran.stdout != expected.stdout:
            return FAILED, f"with {lto} it prints something else"
        return AGREED, ""

    return [outcome() for _ in range(count)]


def _ending(ran: process.Finished) -> str:
    return "does not end" if ran.timed_out else f"ends with status {ran.status}"


def _drawn(arguments: argparse.Namespace) -> list[str]:
    chance = random.Random(arguments.seed)
    names = [f"csmith-{chance.getrandbits(31)}" for _ in range(arguments.csmith)]
    tests = sources.torture_tests() if arguments.torture != 0 else []
    chance.shuffle(tests)
    return names + tests[: arguments.torture]


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CompilerOptError, OSError) as error:
        sys.exit(f"error: {error}")
