"""Spreading native calls over threads."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from probops.runtime.settings import MAX_THREADS, in_task

Task = Iterable[Callable[[], None]]
"""Short steps that one thread runs in order."""

_pool: ThreadPoolExecutor


def _new_pool() -> None:
    """Threads start on demand. A forked child inherits none, so it needs a pool of its own."""
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="probops")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def run_tasks(tasks: Sequence[Task], threads: int) -> None:
    """Run every task, on this thread and up to ``threads - 1`` others.

    An interrupt waits only for the steps that are running, and nothing writes after the return.
    """
    if threads == 1 or len(tasks) == 1 or in_task.get():
        for task in tasks:
            for step in task:
                step()
        return
    queue = iter(tasks)
    stopped = threading.Event()

    def work() -> None:
        for task in queue:
            for step in task:
                if stopped.is_set():
                    return
                step()

    helpers: list[Future[None]] = []
    try:
        for _ in range(min(threads, len(tasks)) - 1):
            try:
                helpers.append(_pool.submit(work))
            except RuntimeError:  # The interpreter is shutting down, or has no threads to spare.
                break
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        stopped.set()
        wait([helper for helper in helpers if not helper.cancel()])
