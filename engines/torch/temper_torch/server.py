"""Runs each command on every rank, and answers with all of their results."""

import gc
import json
from typing import Any

from .errors import InputError, describe
from .pipe import Pipe
from .runtime import Runtime


def serve(pipe: Pipe, settings: dict[str, Any]) -> None:
    runtime = Runtime(settings)
    # Imported late: transformers takes seconds to import, and a missing GPU should be reported before that.
    from .commands import Commands

    commands = Commands(runtime)
    # Leaves the libraries' million objects out of every later collection.
    gc.freeze()
    gc.enable()
    while True:
        message = json.loads(runtime.broadcast(pipe.read() if runtime.rank == 0 else b""))
        of_rank = message["each"][runtime.rank] if "each" in message else {}
        try:
            outcome = {"result": getattr(commands, message["command"])(**message["shared"], **of_rank)}
        except Exception as error:
            # The other ranks may be waiting for this one in a collective.
            if runtime.size > 1 and not isinstance(error, InputError):
                raise
            outcome = {"raised": describe(error)}
        outcomes = runtime.gather(outcome)
        if runtime.rank == 0:
            failed = next((each for each in outcomes if "raised" in each), None)
            pipe.write(failed or {"results": [each["result"] for each in outcomes]})
