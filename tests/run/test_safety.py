"""What only a link shows, placement by script and chains of calls, binds all that is delivered."""

import dataclasses
import json

import numpy as np
import pytest
from builds import build, database, run, write
from images import CORTEX_M3, PRELUDE, SCRIPT, index, names
from support import constant_policy, make_corpus

from compiler_opt import api
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.learners.search import search_round, with_sources
from compiler_opt.policy.policy import NO_FRAME_BOUND
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout import safety
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.run import commands
from compiler_opt.run.options import Options
from compiler_opt.toolchain.image.reader import Image
from compiler_opt.toolchain.workers import Workers

LAYERS = 14
# Plain -Oz inlines each layer into the one above. Kept, each costs a frame, which no IR shows.
STACK = PRELUDE + "void driver(void); static void layer0(void) { driver(); STEP; }\n"
STACK += "".join(f"static void layer{n + 1}(void) {{ layer{n}(); STEP; }}\n" for n in range(LAYERS))
STACK += f"void task(void) {{ layer{LAYERS}(); STEP; }}\n"
# The script puts `by_script` in RAM, by the name of its section.
MAIN = f"""{PRELUDE}
void task(void);
static void wait(void) {{ STEP; }}
CALLED void by_script(void) {{ wait(); STEP; }}
CALLED void driver(void) {{ LOCALS(16); }}
{"".join(f"CALLED void other{n}(void) {{ driver(); LOCALS({n + 1}); }}" for n in range(4))}
void reset(void) {{ by_script(); task(); other0(); other1(); other2(); other3(); STEP; }}
"""


class Firmware:
    def __init__(self, folder, llvm, *flags, main=MAIN):
        sources = {"stack.c": STACK, "main.c": main}
        self.folder, self.sources = write(folder, {**sources, "a.ld": SCRIPT}), list(sources)
        common = ["-Oz", "-ffreestanding", "-ffunction-sections", "-fstack-size-section", *flags]
        clang = [str(llvm.clang), *CORTEX_M3, *common]
        self.link = [*clang, "-nostdlib", "-fuse-ld=lld", "-Wl,-T,a.ld", "-o", "image"]
        listed = database(folder, [(name, [*clang, "-c", name]) for name in sources])
        self.corpus = folder / "corpus"
        api.extract(listed, self.corpus, links=[" ".join([*self.link, "stack.o", "main.o"])])

    def built(self, policy=None):
        """The deepest chain from `reset`, and what `by_script` calls, in the user's own build."""
        plugin = policy and api.plugin(policy, self.folder / "policy.so")
        flags = [plugin.compile_flag, plugin.lto_link_flag] if plugin else []
        run(*self.link, *flags, *self.sources, cwd=self.folder)
        image = Image((self.folder / "image").read_bytes(), SCRIPT)
        calls = image.bodies[index(image, "by_script")].calls
        return image.chains.depth(index(image, "reset")), names(image, calls)


@pytest.fixture(scope="module")
def firmware(tmp_path_factory, llvm):
    return Firmware(tmp_path_factory.mktemp("firmware"), llvm)


@pytest.fixture(scope="module")
def never(tmp_path_factory):
    folder = tmp_path_factory.mktemp("never") / "policy"
    save_policy(constant_policy(load_policy("pretrained"), -1), folder)
    return folder


def test_evaluate_names_what_the_plugin_alone_cannot_see(firmware, never, cli):
    (plain, _), (depth, calls) = firmware.built(), firmware.built(never)
    assert depth > plain + 64 and calls == {"wait"}
    outcome = cli("evaluate", firmware.corpus, "--policy", never, "--json")
    assert outcome.status == 4 and "breaks a safety rule" in outcome.err
    (evaluation,) = json.loads(outcome.out)["evaluations"].values()
    call, chain = evaluation["violations"]
    assert "by_script in .fast has a new call to wait" in call
    assert f"from reset grows from {plain} to {depth} bytes" in chain


@pytest.mark.parametrize("flags", [(), ("-flto=thin",), ("-flto",)], ids=["none", "thin", "full"])
def test_a_start_is_repaired_rather_than_dropped(llvm, never, tmp_path, flags):
    firmware = Firmware(tmp_path, llvm, *flags)
    plain, _ = firmware.built()
    options = Options("tune", firmware.corpus, tmp_path / "run", start=never, compiles=20)
    with commands._improved(options) as loop:
        policy, evaluation = loop.best.policy, loop.best.evaluation
    assert not policy.follows_heuristic and not evaluation.violations
    assert "by_script" in policy.placed and "driver" not in policy.placed
    depth, calls = firmware.built(policy)
    assert depth <= plain + 64 and not calls
    assert [(c.heuristic, c.policy) for c in evaluation.chains if c.entry == "reset"] == [
        (plain, depth)
    ]


def test_tuning_drops_just_the_flips_that_break_a_rule(llvm, never, tmp_path):
    """Against a build that keeps every call, inlining `by_script` saves bytes and leaves RAM."""
    main = MAIN.replace("CALLED void by_script(void) { wait();", "static void by_script(void) {")
    projects = load_projects([Firmware(tmp_path, llvm, main=main).corpus], llvm)
    policy = load_policy(never)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, 2)
        builds = builder.build(projects, advisor_for(llvm, policy, log_also=policy.features))
        policy, random = with_sources(policy, builds), np.random.default_rng(0)
        explorer, after = Explorer(follows_leads=True), builds
        for _ in range(2):
            policy, after = search_round(builder, policy, after, builds, explorer, random)
    (tuned,) = after
    assert tuned.linked_bytes < builds[0].linked_bytes
    assert b"by_script" in tuned.frames and not safety.violations(builds[0], tuned, 256)


def test_a_real_frame_is_held_to_the_bound_on_any_target(llvm, tmp_path):
    helper = "static void say(void) { LOCALS(400); STEP; STEP; STEP; }"
    source = f"{PRELUDE}{helper} void a(void) {{ say(); say(); STEP; }} void b(void) {{ say(); }}"
    (project,) = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": source}})], llvm)
    unbound = dataclasses.replace(load_policy("pretrained"), max_frame_growth=NO_FRAME_BOUND)
    kept, inlined = (
        build(llvm, project, advisor_for(llvm, constant_policy(unbound, s))) for s in (-1, 1)
    )
    assert [o.blamed for o in safety.violations(kept, inlined, 256)] == [("a",), ("b",)]
    assert not safety.violations(kept, inlined, 512)


def test_adapt_shows_the_chains_of_the_plugin_that_it_delivers(firmware, cli, tmp_path):
    outcome = cli("adapt", firmware.corpus, "--out", tmp_path)
    assert outcome.status == 0 and "deepest chain of calls from" in outcome.out
    assert 'id="chains"' in (tmp_path / "report.html").read_text()
    result = json.loads(cli("adapt", firmware.corpus, "--out", tmp_path, "--json").out)
    (chain,) = (c for c in result["training"]["evaluation"]["chains"] if c["entry"] == "reset")
    delivered = load_policy(tmp_path / "policy")
    assert firmware.built() == (chain["heuristic"], set())
    assert firmware.built(delivered) == (chain["policy"], set())


def test_firmware_is_never_judged_by_a_sample(firmware, tmp_path):
    with pytest.raises(CompilerOptError, match="too few to check placement and stack"):
        api.train(firmware.corpus, tmp_path, compiles=6)
