"""One iteration's input, for tests of a learner without the loop."""

import numpy as np

from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.budget import Budget

# Inlining a static function's only call deletes it, which a policy that never inlines misses.
ONE_CALL_EACH = "".join(
    f"static int f{n}(int x) {{ return x * {n + 3}; }} int g{n}(int x) {{ return f{n}(x) + 1; }}\n"
    for n in range(6)
)


def round_of(builder, corpus, policy, allowance, seed=0):
    advisor = advisor_for(builder.llvm, policy)
    builder.budget = Budget()
    builds = builder.build(load_projects([corpus], builder.llvm), advisor)
    builder.budget.total = builder.budget.spent + allowance
    return Round(policy, builds, advisor, builder, np.random.default_rng(seed), {})
