"""The pipes to the parent process. It imports nothing slow, since it has to be in place first."""

import json
import os
import select
import sys
import threading
from typing import Any

MARK = b"temper:"


class Pipe:
    """Reserves stdout for answers, and sends other output to stderr. Ends this process when the parent closes stdin.
    All ranks share the two pipes."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        threading.Thread(target=_exit_with_parent, daemon=True).start()

    def read(self) -> bytes:
        line = sys.stdin.buffer.readline()
        if not line.endswith(b"\n"):
            os._exit(0)
        return line

    def write(self, answer: dict[str, Any]) -> None:
        self._answers.write(MARK + json.dumps(answer, allow_nan=False).encode() + b"\n")
        self._answers.flush()


def _exit_with_parent() -> None:
    watcher = select.poll()
    watcher.register(0, select.POLLHUP)
    watcher.poll()
    os._exit(0)
