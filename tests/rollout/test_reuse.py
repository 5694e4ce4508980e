"""A build that reuses objects must equal one that compiles every module again."""

import dataclasses

import numpy as np
import pytest
from support import constant_policy, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.reuse import rebuild_under
from compiler_opt.toolchain.workers import Workers

# LLVM settles its calls without asking a policy, and otherwise than its heuristic does.
UNLOGGED = "int g(int); int f(int n,int x){ if(n==0) return x; g(x); return f(0,x)*g(n)+f(0,n); }"


def generated(random, module):
    """Functions that call earlier ones and, now and then, themselves."""
    lines = ["int g(int);"]
    for n in range(random.integers(1, 6)):
        callees = [f"f{module}_{c}" for c in random.integers(0, n + 1, random.integers(0, 4))]
        calls = "".join(f" + {callee}({random.integers(2)} * (n - 1), g(x))" for callee in callees)
        linkage = "static" if n < 2 and random.random() < 0.5 else ""
        lines.append(f"{linkage} int f{module}_{n}(int n, int x) {{ return n ? x{calls} : x; }}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(2))
def test_reuse_changes_no_object(llvm, random_policy, tmp_path, seed):
    random = np.random.default_rng(seed)
    sources = {"f.c": UNLOGGED} | {f"m{n}.c": generated(random, n) for n in range(4)}
    projects = load_projects([make_corpus(tmp_path, llvm, {"p": sources})], llvm)
    first = random_policy(seed=seed)
    policies = [
        first,
        dataclasses.replace(first, follows_heuristic=True),
        constant_policy(first, 5),
        constant_policy(first, 4),
        dataclasses.replace(first, growth_limit=1),
    ]
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder, fresh = Builder(pool, 5), Builder(pool, 5)
        builds = builder.build(projects, advisor_for(llvm, None))
        for policy in policies:
            builds = rebuild_under(builder, policy, builds, None)
            (expected,) = fresh.build(projects, advisor_for(llvm, policy))
            assert [m.object_file for m in builds[0].compiled] == [
                m.object_file for m in expected.compiled
            ]
    assert builder.budget.spent == 5 * len(policies), "the second constant policy cost nothing"
