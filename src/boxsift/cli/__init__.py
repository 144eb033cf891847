"""The `boxsift` command."""

import logging
import os
import signal
import sys


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report on the user's models
    logging.basicConfig(format="%(message)s")  # before the CUDA compiler sets a format of its own
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that staged files are cleared away
    try:
        from boxsift.cli.commands import run

        run()
    except ModuleNotFoundError as error:
        sys.exit(
            f'boxsift: the command line needs {error.name}; run `pip install ".[cli]"` in boxsift\'s source folder'
        )
