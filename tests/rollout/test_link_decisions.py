"""`explain`, `trace`, PPO and a cluster all reach the decisions of an LTO link."""

import pytest
from builds import database, write
from dask_cluster import Cluster
from rounds import round_of
from support import constant_policy

from compiler_opt import api
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.learners.ppo import PpoLearner
from compiler_opt.rollout import builder as building
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.jobs import LinkJob
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.workers import Workers

CALLS = 6
# Every call crosses the files, so only the link can inline it, and doing so deletes the callee.
SOURCES = {
    "a.c": "".join(f"int f{n}(int x) {{ return x * {n + 3}; }}\n" for n in range(CALLS)),
    "b.c": "".join(
        f"int f{n}(int); __attribute__((used)) int g{n}(int x) {{ return f{n}(x) + 1; }}\n"
        for n in range(CALLS)
    ),
}


@pytest.fixture(scope="module")
def lto_corpus(tmp_path_factory, llvm):
    folder = write(tmp_path_factory.mktemp("lto"), SOURCES)
    commands = database(folder, [(n, f"{llvm.clang} -Oz -flto -c {n}") for n in SOURCES])
    link = f"{llvm.clang} -Oz -flto -nostdlib -static -fuse-ld=lld -Wl,-e,g0 a.o b.o -o app"
    return api.extract(commands, folder / "corpus", links=[link]).corpus


def test_explain_shows_a_call_that_only_the_link_decides(lto_corpus, random_policy):
    explained = api.explain(lto_corpus, constant_policy(random_policy(), 1), function="f2")
    assert explained.decisions == explained.policy_inlines == CALLS
    (site,) = explained.call_sites
    assert (site.module, site.caller, site.inlined) == ("app (LTO): ld-temp.o", "g2", True)


def test_trace_records_the_link(lto_corpus, tmp_path):
    traced = api.trace(lto_corpus, tmp_path / "trace.tfrecord")
    assert (traced.modules, traced.records, traced.decisions) == (2, 1, CALLS)


def test_ppo_learns_in_the_link(lto_corpus, random_policy):
    policy = constant_policy(random_policy(), -0.5)
    learner, sizes = PpoLearner(policy), []
    with open_pool(Workers()) as pool:
        builder = Builder(pool, len(SOURCES))
        for seed in range(4):
            round_ = round_of(builder, lto_corpus, policy, 16, seed)
            sizes.append(round_.builds[0].linked_bytes)
            policy, _ = learner.improve(round_)
            assert builder.budget.left == 0
        assert round_of(builder, lto_corpus, policy, 0).builds[0].linked_bytes < sizes[0]


def test_a_worker_does_the_link(lto_corpus, random_policy, tmp_path, monkeypatch):
    policy = constant_policy(random_policy(), -1)
    here = api.evaluate(lto_corpus, policy)
    assert here.evaluations["policy 1"].total.saved < 0
    monkeypatch.setattr(LinkJob, "run", lambda *_: pytest.fail("the coordinator linked"))
    with Cluster(tmp_path) as cluster:
        cluster.add_worker("only")
        assert api.evaluate(lto_corpus, policy, workers=Workers(scheduler=cluster.address)) == here


def test_a_trial_whose_link_takes_far_too_long_is_given_up(lto_corpus, llvm, monkeypatch):
    monkeypatch.setattr(building, "_SLOWEST_LINK", 1e-3)
    monkeypatch.setattr(building, "_LEAST_LINK_SECONDS", 0)
    projects, advisor = load_projects([lto_corpus], llvm), advisor_for(llvm, None)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, 2)
        (trial,) = builder.rebuild(builder.build(projects, PLAIN), [Changes({}, advisor)])
        assert "timed out" in trial.link_error
        assert not builder.build(projects, advisor)[0].link_error
