"""The plugin inside real clang: it decides as NumPy does, and leaves the heuristic intact."""

import dataclasses

import numpy as np
import pytest
from support import constant_policy

from compiler_opt.corpus.format import load_projects
from compiler_opt.features.spec import LLVM_FEATURES, feature_set
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Override
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module


@pytest.fixture
def modules(corpus, llvm):
    return {m.name: m for p in load_projects([corpus], llvm) for m in p.modules}


def test_following_the_heuristic_gives_plain_clangs_objects(each_llvm, modules):
    advisor = PluginAdvisor(blob.encode(None, feature_set("extended")))
    for module in modules.values():
        steered = compile_module(each_llvm, module, advisor)
        assert steered.object_file == compile_module(each_llvm, module).object_file


def test_scores_equal_numpys(each_llvm, modules, random_policy):
    policy = random_policy("extended")
    advisor = PluginAdvisor(blob.encode(policy))
    decisions = compile_module(each_llvm, modules["shop/supply.cpp"], advisor).decisions
    scores = policy.scores(decisions.select(policy.used_names))
    np.testing.assert_allclose(decisions.sites["score"], scores, atol=1e-4)
    assert 0 < decisions.sites["inline"].mean() < 1
    assert [c.name for c in decisions.columns[:38]] == [f.name for f in LLVM_FEATURES]


def test_sampling_repeats_with_a_seed(llvm, modules, random_policy):
    model = blob.encode(constant_policy(random_policy(), 0.0))
    first, again, other = (
        compile_module(llvm, modules["shop/supply.cpp"], PluginAdvisor(model, seed=seed))
        for seed in (1, 1, 2)
    )
    assert first.object_file == again.object_file != other.object_file
    assert 0.35 < first.decisions.sites["inline"].mean() < 0.65


@pytest.mark.parametrize(
    ("source", "stale", "applies"),
    [
        ("calc/parse.c", False, True),
        ("/moved/calc/parse.c", False, True),
        ("calc/other.c", False, False),
        ("calc/parse.c", True, False),
    ],
)
def test_an_override_applies_to_its_own_file_and_callee(
    llvm, modules, random_policy, source, stale, applies
):
    never = constant_policy(random_policy(), -5)
    module = modules["calc/parse.c"]
    before = compile_module(llvm, module, PluginAdvisor(blob.encode(never))).decisions
    fingerprint = int(before.functions["fingerprint"][before.names.index("skip")])
    override = Override("accept", "skip", True, fingerprint + 2 * stale)
    tuned = dataclasses.replace(never, overrides={source: (override,)})
    after = compile_module(llvm, module, PluginAdvisor(blob.encode(tuned))).decisions
    inlined = [after.names[site["callee"]] for site in after.sites if site["done"]]
    assert inlined == (["skip"] if applies else [])
