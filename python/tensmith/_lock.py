"""A lock that the child of a fork finds open."""

import os
import threading
from typing import Any


class ProcessLock:
    """`with lock.here():` shuts out the other threads of this process."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def here(self) -> "threading.RLock":
        # Reentrant, since a signal handler can run while it is held.
        return self._by_process.setdefault(os.getpid(), threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLock, ()
