"""What the earlier network, and the search, ask of a new one."""

import numpy as np
import pytest

from compiler_opt.learn.pretraining.measurements import LOGGED, NO_ROWS, Rows
from compiler_opt.learn.pretraining.teacher import lessons

NAMES = [feature.name for feature in LOGGED]


@pytest.mark.parametrize(
    ("features", "tuned", "target", "weight"),
    [
        (["callee_is_cxx"], 0, 0.95, 1),
        ([], 0, 0.5, 0.02),
        (["callee_is_cxx", "target_is_arm"], 0, 0.5, 0.02),
        (["callee_is_cxx"], -1, 0.02, 2),
        ([], 1, 0.98, 2),
    ],
)
def test_a_call_that_the_teacher_inlines_against_the_heuristic(features, tuned, target, weight):
    row = Rows(*(np.zeros((1, *part.shape[1:]), part.dtype) for part in vars(NO_ROWS).values()))
    row.values[0, [NAMES.index(name) for name in features]], row.facts["tuned"] = 1, tuned
    asked = lessons(row, np.float32([3]), tuned_weight=2)
    assert np.ravel(asked) == pytest.approx([target, weight], abs=0.01)
