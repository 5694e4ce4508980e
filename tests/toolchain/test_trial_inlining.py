"""What the features say would be left of a callee at one call."""

import pytest
from support import FLAGS, constant_policy, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.features.spec import MACHINE_FEATURES
from compiler_opt.policy import blob
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module

NAMES = [feature.name for feature in MACHINE_FEATURES]
SOURCE = """
int work(int), other(int), third(int);
struct Pair { int first, second; };
static int choose(int mode, int x) {
  switch (mode) {
  case 0: return 7;
  case 1: return work(x) * 70000;
  default: while (other(x)) x = third(x); return x;
  }
}
static int noisy(int *p, long long wide) { return work(*p) * 3 + *p / 9 + (wide * wide >> 40); }
int unknown(int mode, int x) { return choose(mode, x) + x; }
int zero(int x) { return choose(0, x) == 3 ? work(1) : other(2); }
int one(int x) { return choose(1, x) + 1; }
int many(int x) { return choose(5, x) + 1; }
int used(struct Pair *p, long long w) { return noisy(&p->second, w) + 1; }
int dropped(int *p, long long w) { noisy(p, w); return third(1) + 1; }
"""


@pytest.fixture(params=["thumbv6m-none-eabi", "x86_64-linux-gnu"])
def logged(request, each_llvm, random_policy, tmp_path):
    """By caller: the features of its call, in a build that inlines nothing."""
    flags = (*FLAGS, f"--target={request.param}")
    corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.c": SOURCE}}, flags)
    (module,) = load_projects([corpus], each_llvm)[0].modules
    advisor = PluginAdvisor(blob.encode(constant_policy(random_policy(), -5), MACHINE_FEATURES))
    log = compile_module(each_llvm, module, advisor).decisions
    rows = zip(log.sites["caller"], log.select(NAMES).tolist(), strict=True)
    return {log.names[f]: dict(zip(NAMES, row, strict=True)) for f, row in rows}, request.param


def test_constants_are_folded_and_what_is_then_dead_is_dropped(logged):
    rows, target = logged
    left = {name: (row["trial_calls"], row["trial_branches"]) for name, row in rows.items()}
    assert [left[name] for name in ("unknown", "zero", "one", "many")] == [
        (3, 2),
        (0, 0),
        (1, 0),
        (2, 1),
    ]
    zero, used, dropped = rows["zero"], rows["used"], rows["dropped"]
    assert (zero["trial_code_size"], zero["trial_growth"]) == (0, -3)
    assert (zero["trial_constant_results"], rows["one"]["trial_constant_results"]) == (1, 0)
    assert dropped["trial_calls"] == 1 and dropped["trial_code_size"] < used["trial_code_size"] - 4

    assert (zero["call_result_tests"], used["call_result_tests"]) == (1, 0)
    assert (used["call_offset_arguments"], dropped["call_offset_arguments"]) == (1, 0)
    assert (rows["unknown"]["call_shared_arguments"], zero["call_shared_arguments"]) == (1, 0)
    assert (zero["callee_large_constants"], used["callee_large_constants"]) == (1, 0)
    assert bool(used["callee_wide_operations"]) == used["target_is_thumb1"] == ("thumb" in target)
