"""python -m temper_torch SETTINGS: answers commands until stdin closes. torchrun starts one for each device."""

import json
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from .errors import InputError, describe
from .pipe import Pipe

PACKAGES = ("torch", "transformers", "peft", "safetensors", "numpy")


def require_packages() -> None:
    fix = "or unset TEMPER_PYTHON to let Temper make an environment."
    if sys.version_info < (3, 11):  # noqa: UP036
        raise InputError(f"{sys.executable} is older than Python 3.11. Name a newer one, {fix}")
    missing = [name for name in PACKAGES if find_spec(name) is None]
    if missing:
        requirements = Path(__file__).parent.parent / "requirements.txt"
        raise InputError(
            f"{sys.executable} lacks {', '.join(missing)}. Run {sys.executable} -m pip install -r {requirements}, {fix}"
        )


def main() -> None:
    pipe = Pipe()
    settings = json.loads(sys.argv[1])
    if settings["devices"] == 1:
        # A machine that shuts down signals every process, and the stage still needs this one for its checkpoint.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
    try:
        require_packages()
        from .server import serve

        serve(pipe, settings)
    except Exception as error:
        pipe.write({"fatal": describe(error)})
        os._exit(1)


main()
