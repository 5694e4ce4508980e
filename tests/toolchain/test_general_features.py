"""The features by which one policy serves builds of every kind."""

import pytest
from support import FLAGS, constant_policy, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.features.spec import GENERAL_FEATURES
from compiler_opt.policy import blob
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module

NAMES = [feature.name for feature in GENERAL_FEATURES]
SOURCE = """
void sink(const void *);
struct Mine { void run(); };
struct Theirs { void run(); };
template <typename T> void deep(T *p) { sink(p); sink(p + 0); sink(0); sink(p); sink(0); }
template <typename T> void wrap(T *p) { deep(p); sink(0); }
static int tiny(int x) { return x; }
void Mine::run() { Theirs other; other.run(); wrap(this); wrap(&other); wrap((char *)0 + tiny(1)); }
"""


@pytest.fixture
def logged(each_llvm, random_policy, tmp_path):
    """By callee: the features of the first call to it, in a build that inlines nothing."""

    def compile_with(*flags):
        corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.cpp": SOURCE}}, (*FLAGS, *flags))
        (module,) = load_projects([corpus], each_llvm)[0].modules
        advisor = PluginAdvisor(blob.encode(constant_policy(random_policy(), -5), GENERAL_FEATURES))
        log = compile_module(each_llvm, module, advisor).decisions
        assert (log.select(["heuristic_inlines"])[:, 0] == log.sites["heuristic"]).all()
        rows = zip(log.sites["callee"], log.select(NAMES).tolist(), strict=True)
        return {log.names[f]: dict(zip(NAMES, row, strict=True)) for f, row in [*rows][::-1]}

    return compile_with


def test_what_a_module_shows_of_sharing(logged):
    rows = logged()
    mine, theirs, plain = (rows[f"_Z4wrapI{name}EvPT_"] for name in ("4Mine", "6Theirs", "c"))
    deep, tiny = rows["_Z4deepI4MineEvPT_"], rows["_ZL4tinyi"]
    assert [row["callee_most_home"] for row in (mine, theirs, plain)] == [1, 0, -1]
    assert [row["callee_known_scopes"] for row in (mine, theirs, plain)] == [1, 1, 0]
    # The instances of `wrap` fold into one function with three calls, which calls `deep` once.
    assert (mine["callee_folded_calls"], deep["callee_folded_calls"]) == (3, 1)
    assert [row["callee_depth"] for row in (tiny, mine, deep)] == [0, 1, 2]
    assert (mine["callee_own_calls"], deep["callee_own_calls"]) == (1, 0)
    assert (tiny["callee_is_counted"], mine["callee_is_counted"]) == (1, 0)
    assert (tiny["heuristic_inlines"], deep["heuristic_inlines"]) == (1, 0)
    assert (mine["callee_exported_name_bytes"], mine["caller_is_minsize"]) == (0, 1)


@pytest.mark.parametrize(
    ("flag", "feature", "value"),
    [
        ("-fPIC", "callee_exported_name_bytes", len("_Z4wrapIcEvPT_")),
        ("-Os", "caller_is_minsize", 0),
    ],
)
def test_the_kind_of_build(logged, flag, feature, value):
    assert logged(flag)["_Z4wrapIcEvPT_"][feature] == value


@pytest.mark.parametrize(
    ("triple", "target"),
    [
        ("x86_64-linux-gnu", "x86"),
        ("aarch64-linux-gnu", "aarch64"),
        ("thumbv7em-none-eabi", "arm"),
        ("riscv32-unknown-elf", "riscv"),
        ("wasm32-wasi", "wasm"),
    ],
)
def test_the_target(logged, triple, target):
    row = logged(f"--target={triple}")["_ZL4tinyi"]
    assert [name for name in NAMES if name.startswith("target") and row[name]] == [
        f"target_is_{target}"
    ]
