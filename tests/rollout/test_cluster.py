import dataclasses
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.config
import numpy as np
import pytest
from dask_cluster import Cluster, is_running, wait_for

from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.evaluate import evaluate
from compiler_opt.policy.storage import load_policy, save_policy, to_data
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.rollout.cluster import cache as cluster_cache
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.compile import PLAIN, CompileError
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.workers import Workers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers. A test leaves them as it found them."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker("first")
        cluster.add_worker("second")
        yield cluster


@pytest.fixture(scope="module")
def modules(llvm, corpus):
    return [module for project in load_projects([corpus], llvm) for module in project.modules]


@pytest.fixture(scope="module")
def jobs(llvm, modules, random_policy):
    advisors = [
        PLAIN,
        advisor_for(llvm, random_policy("extended"), seed=5),
        channel_advisor(random_policy()),
    ]
    return [Job(module, advisor) for advisor in advisors for module in modules]


@pytest.fixture(scope="module")
def expected(jobs):
    return outcomes(jobs)


@pytest.fixture(scope="module")
def policy(random_policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    save_policy(random_policy(), folder)
    return folder


def summary(outcome):
    if isinstance(outcome, CompileError):
        return outcome.module, outcome.cause, outcome.output, outcome.command
    log = outcome.decisions
    decisions = None if log is None else (log.sites.tobytes(), log.values.tobytes(), log.names)
    return outcome.object_file, outcome.size, outcome.function_sizes.tobytes(), decisions


def outcomes(jobs, cluster=None):
    with open_pool(Workers(clang="clang-22", scheduler=cluster and cluster.address)) as pool:
        return [summary(outcome) for outcome in pool.run(jobs)]


def test_a_corpus_with_real_links_gives_the_same_sizes(cluster, policy):
    stored = Path(__file__).parents[1] / "fixtures/corpus-v2"
    here = evaluate(stored, policy, workers=Workers(clang="clang-22"))
    there = evaluate(stored, policy, workers=Workers(clang="clang-22", scheduler=cluster.address))
    assert there == here
    assert here.evaluations[str(policy)].artefacts


def test_outcomes_equal_local_ones_in_order_and_need_no_shared_files(cluster, jobs, expected):
    assert outcomes(jobs * 2, cluster) == expected * 2
    for worker in cluster.workers[:2]:
        assert worker.compiles
        for command in worker.compiles:
            words = command.split()
            inputs = [words[-3], *(w.partition("=")[2] for w in words if "-fpass-plugin" in w)]
            assert all(path.startswith(str(worker.home)) for path in inputs)


def test_a_file_travels_to_a_worker_once_even_across_runs(cluster, jobs, monkeypatch):
    sent = []
    packed = cluster_cache.Blob.packed
    monkeypatch.setattr(cluster_cache.Blob, "packed", lambda b: sent.append(b.name) or packed(b))
    for worker in cluster.workers[:2]:
        shutil.rmtree(worker.home / "compiler-opt", ignore_errors=True)
    outcomes(jobs, cluster)
    outcomes(jobs, cluster)
    held = [path.name for worker in cluster.workers[:2] for path in worker.cache]
    assert sorted(sent) == sorted(held)
    assert len(set(held)) == 5 + 3  # modules; the plugin, its model and the channel's


def test_a_damaged_or_emptied_cache_is_filled_again(cluster, jobs, expected):
    with open_pool(Workers(clang="clang-22", scheduler=cluster.address)) as pool:
        list(pool.run(jobs[:10]))
        for path in cluster.workers[0].cache:
            path.write_bytes(b"rot")
        for path in cluster.workers[1].cache:
            path.unlink()
        assert [summary(outcome) for outcome in pool.run(jobs[:10])] == expected[:10]


def test_a_thinlto_module_compiles_there_too(cluster, llvm, modules, tmp_path):
    (tmp_path / "a.c").write_text("int f(int x) { return x * 3; } int g(int x) { return f(x); }")
    subprocess.run([llvm.clang, "-Oz", "-flto=thin", "-c", "a.c"], check=True, cwd=tmp_path)
    module = Module("a", tmp_path / "a.o", modules[-1].arguments, lto="thin")
    jobs = [Job(module), Job(module, advisor_for(llvm, None))]
    local = outcomes(jobs)
    assert all(outcome[0].startswith(b"\x7fELF") for outcome in local)
    assert outcomes(jobs, cluster) == local


def test_a_failure_names_the_coordinators_files(cluster, modules, tmp_path):
    (tmp_path / "bad.bc").write_bytes(b"not bitcode")
    jobs = [Job(dataclasses.replace(modules[0], bitcode=tmp_path / "bad.bc"))]
    (failure,) = outcomes(jobs, cluster)
    assert str(tmp_path / "bad.bc") in failure[3]
    assert [failure] == outcomes(jobs)


def test_a_clang_ended_from_outside_is_not_blamed_on_the_module(cluster, jobs, expected):
    marks = [worker.home / "terminate" for worker in cluster.workers[:2]]
    for mark in marks:
        mark.touch()
    assert outcomes(jobs[:5], cluster) == expected[:5]
    assert not all(mark.exists() for mark in marks)
    for mark in marks:
        mark.unlink(missing_ok=True)


def test_an_endless_stream_of_jobs_is_read_only_so_far_ahead(cluster, jobs):
    taken = itertools.count()
    with open_pool(Workers(clang="clang-22", scheduler=cluster.address)) as pool:
        next(pool.run(jobs[4] for _ in taken))
        assert next(taken) < 500
        assert len(list(pool.run(jobs[:2]))) == 2


def test_evaluate_and_trace_equal_local_ones(cluster, cli, corpus, policy, tmp_path):
    command = ("evaluate", corpus, "--policy", policy, "--json")
    assert cli(*command, "--scheduler", cluster.address).json == cli(*command).json
    assert cli("trace", corpus, "--out", tmp_path / "near").status == 0
    assert (
        cli("trace", corpus, "--out", tmp_path / "far", "--scheduler", cluster.address).status == 0
    )
    assert (tmp_path / "far").read_bytes() == (tmp_path / "near").read_bytes()


def test_evolution_strategies_make_the_same_policy(cluster, cli, corpus, policy, tmp_path):
    def trained(out, *flags):
        options = ("--algorithm", "es", "--from", policy, "--compiles", 28, "--out", out)
        assert cli("train", corpus, *options, *flags, "--json").json["algorithm"] == "es"
        with np.load(out / "state/checkpoint.npz") as state:
            return state["work/train/kernel/0"].tobytes()

    before = sum(len(worker.compiles) for worker in cluster.workers)
    far = trained(tmp_path / "far", "--scheduler", cluster.address)
    assert sum(len(worker.compiles) for worker in cluster.workers) > before + 15
    assert far == trained(tmp_path / "near") != load_policy(policy).layers[0].kernel.tobytes()


def test_train_makes_the_same_policy(cluster, cli, corpus, tmp_path):
    def trained(out, *flags):
        outcome = cli("train", corpus, "--compiles", 60, "--seed", 1, "--out", out, *flags)
        assert outcome.status == 0, outcome.err
        description, arrays = to_data(load_policy(out))
        del description["provenance"]
        return description, {name: array.tobytes() for name, array in arrays.items()}

    before = sum(len(worker.compiles) for worker in cluster.workers)
    far = trained(tmp_path / "far", "--scheduler", cluster.address)
    assert sum(len(worker.compiles) for worker in cluster.workers) > before + 30
    assert not far[0]["follows_heuristic"]
    assert far == trained(tmp_path / "near")


def test_ctrl_c_ends_the_command_and_the_workers_clangs(cluster, corpus, policy):
    workers = cluster.workers[:2]
    for worker in workers:
        (worker.home / "stall").touch()
    command = [sys.executable, "-m", "compiler_opt", "evaluate", corpus, "--policy", policy]
    with subprocess.Popen(
        [*command, "--scheduler", cluster.address], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            wait_for(lambda: all(worker.stalled for worker in workers))
            child.send_signal(signal.SIGINT)
            errors = child.communicate(timeout=60)[1]  # the stalled clangs would take longer
        finally:
            child.kill()
            for worker in workers:
                (worker.home / "stall").unlink()
    assert child.returncode == 130
    assert errors.splitlines()[-1] == "Interrupted." and "Traceback" not in errors
    wait_for(lambda: not any(is_running(pid) for w in workers for pid in w.stalled), 30)


def test_workers_die_and_join_mid_run(tmp_path, jobs, expected):
    with ThreadPoolExecutor() as thread, Cluster(tmp_path) as cluster:
        doomed, survivor = cluster.add_worker("doomed"), cluster.add_worker("survivor")
        (doomed.home / "stall").touch()
        running = thread.submit(outcomes, jobs, cluster)
        wait_for(lambda: doomed.stalled)
        doomed.kill()
        assert running.result(120) == expected

        # With none left the run waits, and the next to join finishes it.
        (survivor.home / "stall").touch()
        running = thread.submit(outcomes, jobs, cluster)
        wait_for(lambda: survivor.stalled)
        survivor.kill()
        late = cluster.add_worker("late")
        assert running.result(120) == expected
        assert len(late.compiles) >= len(jobs)

        (late.home / "stall").touch()
        running = thread.submit(outcomes, jobs, cluster)
        wait_for(lambda: late.stalled)
        cluster.scheduler.kill()
        with pytest.raises(CompilerOptError, match="lost the connection to the Dask scheduler"):
            running.result(120)


def test_an_unfit_worker_is_refused_by_name(tmp_path, cli, corpus, policy):
    with Cluster(tmp_path) as cluster:
        command = ("evaluate", corpus, "--policy", policy, "--clang", "clang-22", "--json")
        old = cluster.add_worker("old-box", clang="clang-19")
        alone = cli(*command, "--scheduler", cluster.address)
        assert alone.status == 1
        assert "no worker of" in alone.err and "worker old-box is refused" in alone.err
        assert "clang version 19" in alone.err and "clang version 22" in alone.err

        diskless = cluster.add_worker("diskless")
        (diskless.home / "compiler-opt").write_text("a file where its cache should be")
        cluster.add_worker("good")
        mixed = cli(*command, "--scheduler", cluster.address)
        assert mixed.json == cli(*command).json
        assert "worker old-box is refused" in mixed.err
        assert "worker diskless is refused" in mixed.err
        assert not old.compiles and not diskless.compiles


def test_tls(tmp_path, jobs, expected):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*new, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    env = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate)
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key)
    with Cluster(tmp_path, "tls", env) as cluster:
        cluster.add_worker("secure")
        with pytest.raises(CompilerOptError, match="TLS settings"):
            outcomes(jobs[:2], cluster)
        with dask.config.set({k[5:].lower().replace("__", "."): v for k, v in env.items()}):
            assert outcomes(jobs[:2], cluster) == expected[:2]


@pytest.mark.parametrize("address", ["", "8786", "inproc://a/1/1", "tcp://:1", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused_before_any_connection(cli, corpus, policy, address):
    outcome = cli("evaluate", corpus, "--policy", policy, "--scheduler", address)
    assert outcome.status == 1 and "is not the address of a Dask scheduler" in outcome.err


def test_no_scheduler_at_the_address(cli, corpus, policy):
    with socket.socket() as held, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        outcome = cli("evaluate", corpus, "--policy", policy, "--scheduler", address)
    assert outcome.status == 1
    assert f"cannot connect to the Dask scheduler at {address}" in outcome.err


def test_without_the_extra(cli, corpus, policy, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for name in ("cluster.pool", "cluster.dispatch"):
        monkeypatch.delitem(sys.modules, f"compiler_opt.rollout.{name}", raising=False)
    outcome = cli("evaluate", corpus, "--policy", policy, "--scheduler", "unused")
    assert outcome.status == 1 and "pip install '.[dask]'" in outcome.err


def test_the_cache_forgets_models_sooner_than_modules(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cluster_cache.sweep()
    hours = {"a.model": 0.5, "b.model": 2, "c.file": 2, "d.file": 15 * 24}
    for name, age in hours.items():
        (cluster_cache.folder() / name).touch()
        os.utime(cluster_cache.folder() / name, (time.time() - 3600 * age,) * 2)
    assert cluster_cache.sweep() == {"a.model", "c.file"} == set(os.listdir(cluster_cache.folder()))
