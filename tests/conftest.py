import json
import os
import signal

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from support import constant_policy, make_corpus, sample_sources

from compiler_opt.cli.main import execute
from compiler_opt.corpus.format import load_projects
from compiler_opt.export.plugin import plugin
from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.spec import feature_set
from compiler_opt.policy import blob
from compiler_opt.policy.policy import new_policy
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module
from compiler_opt.toolchain.llvm import find_llvm


def pytest_configure():
    """Under nohup or in the background these are ignored, in every process that a test starts."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, no child inherits it


@pytest.fixture(scope="session")
def llvm():
    return find_llvm("clang-22")


@pytest.fixture(scope="session", params=os.environ.get("TEST_CLANGS", "19 22").split())
def each_llvm(request):
    """TEST_CLANGS lists other versions to try, as numbers or as paths."""
    return find_llvm(f"clang-{request.param}" if request.param.isdecimal() else request.param)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Two small projects, in bitcode that both LLVM versions read. Do not change it."""
    projects = {name: sample_sources(name) for name in ("shop", "calc")}
    return make_corpus(tmp_path_factory.mktemp("corpus"), find_llvm("clang-19"), projects)


@pytest.fixture(scope="session")
def heuristic_decisions(llvm, corpus):
    """For each module of `corpus`, with every feature."""
    advisor = PluginAdvisor(blob.encode(None, feature_set("extended")))
    modules = [module for project in load_projects([corpus], llvm) for module in project.modules]
    return [compile_module(llvm, module, advisor).decisions for module in modules]


@pytest.fixture(scope="session")
def random_policy(heuristic_decisions):
    """Makes an untrained policy, which decides both ways, for a feature set."""

    def make(features="llvm", seed=0):
        spec = feature_set(features)
        values = np.concatenate([d.select([f.name for f in spec]) for d in heuristic_decisions])
        policy = new_policy(spec, vocabulary_of(spec, values), seed)
        used = np.concatenate([d.select(policy.used_names) for d in heuristic_decisions])
        policy.layers[-1].bias[:] = -np.quantile(policy.scores(used), 0.3) + 1e-3
        return policy

    return make


@pytest.fixture(scope="session")
def constant_plugins(random_policy, tmp_path_factory):
    """always/policy.so inlines every call, and never/policy.so none."""
    folder = tmp_path_factory.mktemp("plugins")
    for name, score in (("always", 5), ("never", -5)):
        plugin(constant_policy(random_policy(), score), folder / name / "policy.so")
    return folder


class Outcome:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process, which saves importing TensorFlow again."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = execute([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run
