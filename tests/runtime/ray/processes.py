"""Faults for real processes, and checks on what is left of them."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil

PATIENCE = 120


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if runs(process)]


def family(cluster):
    """The driver of a cluster, and every process below it."""
    driver = psutil.Process(cluster._scheduler.transport._driver.pid)
    return [driver, *driver.children(recursive=True)]


@contextmanager
def frozen(*workers):
    for worker in workers:
        os.kill(worker.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for worker in workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGCONT)


def wait_for_replacement(cluster, worker):
    eventually(lambda: worker not in cluster.workers)
