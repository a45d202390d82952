"""Planning's processes, when one of them or their parent is killed."""

import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from tests.waiting import eventually
from tokenplan.plan.effort import Effort
from tokenplan.plan.steps.workers import run_all
from tokenplan.scenarios.errors import TokenplanError

PARENT = """
import os, time
from tokenplan.plan.effort import Effort
from tokenplan.plan.steps.workers import run_all

for pid in run_all([os.getpid, lambda: time.sleep(120), lambda: time.sleep(120)], Effort(jobs=2)):
    print(pid, flush=True)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_process_is_an_error_in_our_words_and_the_next_plan_works():
    with pytest.raises(TokenplanError, match=r"a planning process was killed.*--jobs") as caught:
        list(run_all([partial(signal.raise_signal, signal.SIGKILL)] * 2, Effort(jobs=2)))
    assert caught.value.exit_code == 3
    assert os.getpid() not in list(run_all([os.getpid] * 2, Effort(jobs=2)))


def test_the_processes_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = int(parent.stdout.readline())
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert worker in [child.pid for child in children]
    eventually(lambda: all(map(has_ended, children)))


@pytest.mark.slow
def test_a_step_that_kills_the_workers_of_a_dask_cluster_is_an_error_and_no_hang():
    import dask
    from distributed import LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, **private) as cluster,
        pytest.raises(TokenplanError, match="workers died of one step"),
    ):
        list(run_all([partial(signal.raise_signal, signal.SIGKILL)], Effort(dask=cluster.scheduler_address)))
