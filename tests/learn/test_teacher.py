"""The first shipped policy, given the census's counts in place of one module's."""

import numpy as np

from compiler_opt.learn.pretraining.teacher import reading_census, teacher

WHOLE = {
    "module_balance": "program_balance",
    "callee_first_call_sites": "callee_program_calls",
    "caller_first_call_sites": "caller_program_calls",
}


def test_it_scores_the_programs_counts_as_it_scored_the_modules():
    shipped, random = teacher("extended"), np.random.default_rng(0)
    informed = reading_census(shipped)
    values = {name: random.choice(shipped.vocabulary[name], 200) for name in shipped.used_names}
    moved = values | {whole: values[own] for own, whole in WHOLE.items()}
    moved |= {own: random.permutation(values[own]) for own in WHOLE}

    def scores(policy, columns):
        return policy.scores(np.float32([columns[name] for name in policy.used_names]).T)

    np.testing.assert_allclose(scores(informed, moved), scores(shipped, values), atol=1e-4)
    assert not np.allclose(scores(shipped, moved), scores(shipped, values), atol=1e-2)
