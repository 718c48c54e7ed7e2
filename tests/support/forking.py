"""Processes that start with the large libraries imported, for tests that are not about starting."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support.preloaded"])


class Forked:
    """What the tests use of a `subprocess.Popen` of `python -m module`, with output to files.

    Its input ends when the tests' process does.
    """

    def __init__(self, module, *arguments, cwd, stdout, stderr, variables=None):
        self.args = [module, *map(str, arguments)]
        environment = {**os.environ, **(variables or {})}
        self._process = processes.Process(
            target=_run, args=(self.args, cwd, environment, [stdout, stderr])
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.wait()


def run_module(module, *arguments, cwd, **variables):
    """As `subprocess.run` of `python -m module`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = {name: Path(folder, name) for name in ("stdout", "stderr")}
        with Forked(module, *arguments, cwd=cwd, variables=variables, **outputs) as process:
            status = process.wait()
        texts = (path.read_text() for path in outputs.values())
        return subprocess.CompletedProcess(process.args, status, *texts)


def _run(command, cwd, environment, outputs):
    sys.stdin = os.fdopen(multiprocessing.parent_process().sentinel, closefd=False)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, str(cwd))
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)
