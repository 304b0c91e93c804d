"""Sweeps in real processes. Each worker takes seconds to start, so a test checks several things."""

import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from distributed import LocalCluster, Worker

from kbrl_cli.errors import UserError
from kbrl_cli.reports.report import build_report
from kbrl_cli.runs.api import train
from kbrl_cli.runs.settings import resolve
from kbrl_cli.sweeps import driver
from kbrl_cli.sweeps.cluster import Cluster
from kbrl_cli.sweeps.experiment import parse_experiment, read_experiment
from kbrl_cli.sweeps.plan import plan
from kbrl_cli.sweeps.pool import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults need Linux")

EXPERIMENT = """
env = "gridworld"
env_wrapper = ["gate.py:Gate"]
rules = ["none", "shield.bc"]
seeds = "0-1"
steps = 400
eval_freq = 200
eval_episodes = 1
max_episode_steps = 40
compile = false
hyperparams = {learning_starts = 50, net_arch = [8], batch_size = 8}
"""
# These runs take a tenth of a second, so a fault that was aimed by the clock would often miss them.
GATE = """
import os, select, signal, sys, time
from pathlib import Path
from gymnasium import Wrapper

heard, hearing = os.pipe2(os.O_NONBLOCK)

class Gate(Wrapper):
    "While the folder $GATE exists, a run waits at its 100th step, unless it has been told to stop."

    steps = 0

    def step(self, action):
        self.steps += 1
        # Only in a worker that trains: the environment is also probed, and by the sweep itself.
        if "GATE" in os.environ and sys.argv[0].endswith("worker.py") and "torch" in sys.modules:
            signal.set_wakeup_fd(hearing)
            if self.steps == 100:
                self.wait(Path(os.environ["GATE"]), time.monotonic() + 120)
        return super().step(action)

    def wait(self, gate, deadline):
        try:
            (gate / str(os.getpid())).touch()
        except FileNotFoundError:
            return
        while gate.exists() and not select.select([heard], [], [], 0.01)[0]:
            assert time.monotonic() < deadline, "nobody opened the gate"
"""
KILLER = """
import os, signal, sys, time
from gymnasium import Wrapper

class Killer(Wrapper):
    def __init__(self, env, victim):
        super().__init__(env)
        if sys.argv[0].endswith("worker.py"):
            while not os.path.exists(os.environ["BEGAN"]):
                time.sleep(0.01)
            os.remove(os.environ["BEGAN"])
            os.kill(os.getppid() if victim == "worker" else os.getpid(), signal.SIGKILL)
            time.sleep(60)
"""
CRASHING_ENV = """
import os, signal, tempfile
from gymnasium.envs.classic_control import CartPoleEnv

class Crashing(CartPoleEnv):
    def __init__(self, how, planner):
        super().__init__()
        self.how, self.planner = how, planner

    def step(self, action):
        if os.getpid() == self.planner:
            return super().step(action)
        tempfile.mkdtemp()  # as PyTorch does to unpack a kernel
        if self.how == "raises":
            raise KeyError("the simulator broke")
        if self.how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The current folder of this module's tests, with an experiment and its rule file."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "test.toml").write_text(EXPERIMENT)
    (folder / "gate.py").write_text(GATE)
    (folder / "shield.bc").write_text("-walk(Dir) if at(trap, Dir).")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


def arms(**flags):
    return plan(read_experiment(Path("test.toml")), parse_experiment(flags))


def sweep_here(arms, folder, jobs):
    with driver.machines(jobs) as machine:
        return driver.run_sweep(arms, folder, machine)


@pytest.fixture(scope="module")
def unbroken(home):
    """Two jobs, so that a test which compares with it, and uses one, also shows that jobs do not matter."""
    sweep_here(arms(), home / "unbroken", 2)
    return home / "unbroken"


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """A closed gate. Each worker that reaches it leaves a file there, named after its process id."""
    folder = tmp_path / "gate"
    folder.mkdir()
    monkeypatch.setenv("GATE", str(folder))
    return folder


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder of this process and of those that it starts."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def tables(harness, folder):
    """Without `exact`, which no resumed run can claim behind a wrapper that may keep state."""
    found = harness.tables(folder)
    for row in found["results.csv"]:
        del row["exact"]
    return found


def open_gate(gate):
    if gate.exists():
        gate.rename(gate.with_name("opened"))


def test_a_run_of_a_sweep_is_the_run_that_train_makes(unbroken, harness, tmp_path):
    results = pd.read_csv(unbroken / "results.csv")
    assert list(results.status) == ["done"] * 4
    assert list(results.violations > 0) == [True, True, False, False]

    # Watching the rules has changed nothing in the baseline.
    settings = {"hyperparams": {"learning_starts": 50, "net_arch": [8], "batch_size": 8}, "compile": False}
    limits = {"steps": 400, "eval_freq": 200, "eval_episodes": 1, "max_episode_steps": 40}
    train("gridworld", seed=1, out=tmp_path, **settings, **limits)
    alone, swept = (
        pd.read_csv(folder / "monitor.csv", skiprows=1)[["r", "l"]]
        for folder in (tmp_path, unbroken / results.folder[1])
    )
    assert len(alone) > 5
    assert alone.equals(swept)


def test_other_seeds_join_a_sweep_and_other_settings_do_not(unbroken, harness, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "sweep")
    before = harness.finished_runs(folder)
    with pytest.raises(UserError, match="steps is 400 there and 300 here"):
        sweep_here(arms(steps=300), folder, 1)

    outcome = sweep_here(arms(seeds="1"), folder, 1)
    assert (outcome.runs, outcome.skipped) == (2, 2)
    assert harness.finished_runs(folder) == before
    assert harness.tables(folder) == harness.tables(unbroken)


def test_one_fault_after_another_loses_nothing(unbroken, harness, gate, temporary, tmp_path):
    out = tmp_path / "sweep"
    command = ["test.toml", "--jobs", 1, "--out", out, "--json"]

    def fill_disk(sweep):
        harness.fill_disk(sweep)
        open_gate(gate)

    faults = [
        (harness.kill_sweep, -9, ""),
        (harness.press_ctrl_c, 130, "The same command resumes"),
        (fill_disk, 1, "File too large"),
    ]
    # One run is finished before the faults, which all strike another.
    shutil.copytree(unbroken, out)
    for run in sorted(out.glob("*-seed*"))[1:]:
        shutil.rmtree(run)
    finished = harness.finished_runs(out)
    assert len(finished) == 1
    for fault, expected_status, message in faults:
        sweep = harness.start([*command, "--seeds", 0], checkpoint_seconds=0)
        harness.wait_until(lambda: any(gate.iterdir()) or sweep.poll() is not None, "the gate")  # noqa: B023
        assert sweep.poll() is None, harness.finish(sweep)
        (worker,) = harness.workers_of(sweep)
        (gate / str(worker.pid)).unlink()
        fault(sweep)
        status, said = harness.finish(sweep)
        assert status == expected_status, said
        assert message in said
        assert "Traceback" not in said
        harness.wait_until(lambda: not harness.alive(worker), "the worker to end", 10)  # noqa: B023
        assert list(temporary.iterdir()) == []
        assert harness.corrupt_files(out) == []
        assert harness.finished_runs(out) == finished

    # The last command also adds a seed.
    said = harness.complete(command)
    assert "Resuming at step" in said
    assert json.loads(said.splitlines()[-1])["done"] == 4
    assert (out / "report.html").exists()
    assert finished.items() <= harness.finished_runs(out).items()
    assert tables(harness, out) == tables(harness, unbroken)


def test_a_crash_is_recorded_and_stops_no_other_run_and_leaves_no_temporary_file(home, temporary, tmp_path):
    (home / "crashing.py").write_text(CRASHING_ENV)
    experiment = {
        "env": "crashing.py:Crashing",
        "env_kwargs": {"planner": os.getpid()},
        "hyperparams": {"learning_starts": 10},
        "steps": 20,
        "eval_episodes": 1,
        "compile": False,
        "seeds": 0,
    }
    crashing = plan(parse_experiment(experiment | {"vary": {"env_kwargs.how": ["dies", "raises", "works"]}}))
    out = tmp_path / "sweep"
    outcome = sweep_here(crashing, out, 1)
    assert list(temporary.iterdir()) == []

    results = pd.read_csv(out / "results.csv")
    assert list(results.status) == ["failed", "failed", "done"]
    assert list(outcome.errors) == list(results.folder[:2])
    assert "died of signal 9" in results.error[0]
    assert results.error[1].startswith("training failed: KeyError: 'the simulator broke'")
    assert "in step" in (out / results.folder[1] / "error.txt").read_text()


def test_dask_gives_the_same_results_in_legs_and_with_a_worker_killed(
    unbroken, harness, gate, tmp_path, caplog
):
    children = []
    with harness.dask_cluster(tmp_path / "dask") as dask, closing(Cluster(dask.address)) as cluster:
        shutil.copy("gate.py", tmp_path / "dask")  # Rule files travel to the workers, and code does not.
        with pytest.raises(UserError, match=r"its runs need 1,024\.0 GiB"):
            cluster.fit([2**40])

        def kill_a_worker(_progress):
            if not children:
                children.extend(child for worker in dask.workers for child in harness.workers_of(worker))
                dask.workers[0].kill()
                cluster.leg_seconds = 1000
            if "Resuming at step" in caplog.text:
                open_gate(gate)

        cluster.leg_seconds = 0  # Each run's first leg ends as soon as it has begun.
        driver.run_sweep(arms(seeds="0"), tmp_path / "sweep", cluster, kill_a_worker)
        assert children
        longer = shutil.copytree(tmp_path / "sweep", tmp_path / "longer")
        driver.run_sweep(arms(seeds="0", steps=600), longer, cluster)
        children += harness.workers_of(dask.workers[1])
        harness.wait_until(lambda: not any(map(harness.alive, children)), "the workers' children to end")

    assert "Resuming at step" in caplog.text
    made, expected = tables(harness, tmp_path / "sweep"), tables(harness, unbroken)
    assert made.pop("results.csv") == [row for row in expected["results.csv"] if row["seed"] == "0"]
    assert made == {name: rows for name, rows in expected.items() if "-seed0/" in name}
    extended = tables(harness, longer)
    assert [row["steps"] for row in extended["results.csv"]] == ["600", "600"]
    for name in (name for name in made if name.endswith("monitor.csv")):
        assert extended[name][: len(made[name])] == made[name]


@contextmanager
def dask_in_this_process(folder):
    """A scheduler that gives a task up with its first lost worker, and a function that starts a worker."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "protocol": "tcp://", "scheduler_kwargs": {"allowed_failures": 0}}
    with LocalCluster(n_workers=0, **options, **loopback) as dask:

        async def worker():
            return await Worker(dask.scheduler_address, nthreads=1, local_directory=folder, **loopback)

        yield dask, partial(dask.sync, worker)


def test_dask_workers_that_close_one_after_another_fail_no_run(home, harness, gate, tmp_path):
    with (
        dask_in_this_process(tmp_path) as (dask, start_worker),
        ThreadPoolExecutor(1) as thread,
        driver.machines(scheduler=dask.scheduler_address) as cluster,
    ):
        sweep = thread.submit(driver.run_sweep, arms(seeds="0", rules="none"), tmp_path / "sweep", cluster)
        for last in (False, False, False, True):
            worker = start_worker()
            scratch = Path(worker.local_directory)
            harness.wait_until(lambda: any(scratch.rglob("config.json")) or sweep.done(), "the run")  # noqa: B023
            if last:
                open_gate(gate)
                sweep.result(harness.PATIENCE_SECONDS)
            dask.sync(worker.close)
    assert sweep.result().errors == {}


def test_a_tuning_runs_on_dask(kbrl, tmp_path):
    options = "--tune gamma:0.9..0.99 --trials 2 --seeds 0 -n 90 --max-episode-steps 10 --no-compile"
    with dask_in_this_process(tmp_path) as (dask, start_worker):
        worker = start_worker()
        where = f"--scheduler {dask.scheduler_address} --out tuning"
        tuned = kbrl(f"tune --env cartpole {options} --hyperparams learning_starts:80 {where}")
        dask.sync(worker.close)
    (trials,) = json.loads(Path("tuning/tuning.json").read_text())["trials"].values()
    assert [(trial["status"], len(trial["interim_scores"])) for trial in trials] == [("done", 0), ("done", 2)]
    assert len(tuned["tuned"][0]["returns"]) == 1


def test_on_dask_a_run_fails_if_it_finds_other_code_or_kills_its_process_or_its_workers(
    home, harness, tmp_path, monkeypatch
):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    monkeypatch.setenv("BEGAN", str(tmp_path / "began"))
    Path("killer.py").write_text(KILLER)

    def error_of(victim):
        settings = resolve(env="cartpole", env_wrapper=[f"killer.py:Killer('{victim}')"])
        job = Job(victim, settings.model_dump(mode="json"), [], "rules")
        endings = cluster.run([job], tmp_path / "sweep", lambda *_: (tmp_path / "began").touch())
        return dict(endings)[victim]

    with harness.dask_cluster(tmp_path / "dask", 3) as dask, closing(Cluster(dask.address)) as cluster:
        (tmp_path / "dask/killer.py").write_text(KILLER + "# an older copy")
        assert "is not the code that the sweep began with" in error_of("itself")
        (tmp_path / "dask/killer.py").write_text(KILLER)
        assert "died of signal 9" in error_of("itself")
        assert "one Dask worker after another died while it ran" in error_of("worker")


def test_an_ablation_ranks_the_useful_rule_above_the_useless_one(kbrl, tmp_path):
    Path("two.bc").write_text(
        "fluent falling(left) := pole_angle + pole_velocity < 0.\n"
        "fluent falling(right) := pole_angle + pole_velocity > 0.\n"
        "move(right) if pole_angle > 0.2.  % too late to matter\n"
        "move(Side) if falling(Side).\n"
    )
    experiment = {"env": "cartpole", "rules": "two.bc", "seeds": "0-2", "ablate": True, "compile": False}
    short = {"steps": 150, "eval_episodes": 2, "max_episode_steps": 100}
    driver.run_sweep(plan(parse_experiment(experiment | short)), tmp_path / "sweep", driver.ThisMachine())
    useful, useless = build_report(tmp_path / "sweep").as_json()["ranking"]
    assert (useful["without"][:6], useless["without"][:6]) == ("line 4", "line 3")
    assert useful["probability_of_improvement"] > useless["probability_of_improvement"]
