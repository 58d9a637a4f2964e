"""Forks the tests' workers from servers that have imported their framework already.

Importing a framework takes seconds, which is most of a small job. A forked worker is still a
process of its own that runs the product's launch script. It only is no child of its parent, and
has imported more than it asked for. A test to which that matters has the mark `fresh_workers`.
"""

import contextlib
import gc
import hashlib
import importlib.util
import io
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from filelock import FileLock

from suite.contract.registry import BUILT_IN, implementation
from suite.workers import bootstrap, process
from suite.workers.jobs import Assignment

#: Names the folder of the servers' sockets. Each server ends when the folder is removed.
FOLDER = "EPOCHBENCH_TEST_SERVERS"
#: Variables that no framework reads while it is imported, so they need no server of their own.
_READ_LATER = ("EPOCHBENCH_", "PYTEST_", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "XLA_FLAGS", "PJRT_")
_READ_LATER += ("MALLOC_",)  # A forked worker goes without them.
_READ_LATER += ("PYTHONPATH",)  # It extends its path itself.
#: Libraries set these for themselves, so a test's process has them once it has imported one.
_READ_LATER += ("TPU_", "TF2_BEHAVIOR", "ENABLE_RUNTIME_UPTIME", "HDF5_PLUGIN", "USE_HUB_KERNELS")
#: With Python's own 700, collections take a fifth of the time of importing or tracing.
GC_THRESHOLD = 100_000
_IDLE_S = 900
_starting = threading.local()


@contextlib.contextmanager
def forking():
    """While it is entered, this process forks the workers that need a built-in framework."""
    create = process.Worker.__init__

    def noting_the_job(worker, job, *arguments):
        _starting.framework = _framework_of(job)
        create(worker, job, *arguments)

    forked = SimpleNamespace(**vars(subprocess) | {"Popen": _popen})
    with (
        mock.patch.object(process.Worker, "__init__", noting_the_job),
        mock.patch.object(process, "subprocess", forked),
    ):
        yield


def _framework_of(job):
    """The implementation and options of the first assignment anywhere in the job."""
    assignments = []

    class Search(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, Assignment):
                assignments.append(value)

    Search(io.BytesIO()).dump(job)
    for each in assignments[:1]:
        if each.implementation in BUILT_IN and each.device == "cpu":
            return each.implementation, dict(each.options)
    if (
        type(job).__module__ in ("suite.workers.model_jobs", "suite.parity.jobs")
        and not assignments
    ):
        return "keras_torch", implementation("keras_torch").defaults()
    return None


def _popen(command, env, stderr, **settings):
    python, *arguments = map(str, command)
    script = Path(python).with_suffix(".py")  # What `running.interpreter` wrote, if anything.
    if not _starting.framework or not (python == sys.executable or script.exists()):
        return subprocess.Popen(command, env=env, stderr=stderr, **settings)
    env = env | {
        "JAX_COMPILATION_CACHE_DIR": str(Path(os.environ[FOLDER], "jax")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    argv = arguments if python == sys.executable else [str(script), *arguments]
    return _ForkedProcess(_connect(*_starting.framework, env), argv, env, stderr)


def _connect(name, options, env):
    """Connects to the server for this framework and environment, and starts it if need be."""
    env = env | implementation(name).environment(options, "cpu")
    env = {key: value for key, value in sorted(env.items()) if not key.startswith(_READ_LATER)}
    path = Path(os.environ[FOLDER], f"{name}-{hashlib.sha256(ascii(env).encode()).hexdigest()[:8]}")
    client = socket.socket(socket.AF_UNIX)
    with FileLock(f"{path}.lock"):
        if client.connect_ex(str(path)):
            path.unlink(missing_ok=True)
            with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
                client.connect(str(path))
                code = f"import {__name__} as s; s.serve({name!r}, {options!r})"
                quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
                command = [sys.executable, "-c", code]
                env["PYTHONPATH"] = str(Path(__file__).parents[1])
                subprocess.Popen(command, stdin=listener, env=env, start_new_session=True, **quiet)
    return client


class _ForkedProcess:
    """As much of `subprocess.Popen` as `Worker` uses."""

    def __init__(self, server, argv, env, log):
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        socket.send_fds(server, [b"."], [their_input, their_output, log.fileno()])
        os.close(their_input)
        os.close(their_output)
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")
        self.server, self.returncode = Connection(server.detach()), None
        self.server.send((argv, env, Path.cwd()))
        self.pid, self.waiting = self.server.recv(), threading.Lock()

    def wait(self, timeout=None):
        with self.waiting:  # Several threads may wait, and the status comes only once.
            if self.returncode is None:
                if not self.server.poll(timeout):
                    raise subprocess.TimeoutExpired("worker", timeout)
                self.returncode = self.server.recv()
        return self.returncode


def serve(name, options):
    listener = socket.socket(fileno=0)
    gc.disable()
    bootstrap.load_runtime(implementation(name), options, "cpu")
    importlib.import_module(f"{name}.trainer")
    # The tests' own models and loaders need these. torchvision brings torch._dynamo.
    modules = ["torchvision"] * ("torch" in name)
    if "TORCHDYNAMO_DISABLE" not in os.environ:  # Those servers have too few workers for more.
        modules += ["pandas", "pytest", "lightning" if modules else "torch"]
    for module in filter(importlib.util.find_spec, modules):  # `tox -e oldest` has no Lightning.
        importlib.import_module(module)
    gc.freeze()  # Collections in a worker would otherwise walk, and so copy, all these objects.
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    idle_s = 0
    while Path(listener.getsockname()).exists() and (idle_s := idle_s + 1) < _IDLE_S:
        with contextlib.suppress(TimeoutError), listener.accept()[0] as client:
            idle_s = 0
            if not os.fork():
                try:
                    _watch_worker(client)
                finally:
                    os._exit(0)


def _watch_worker(client):
    """Forks the worker, and tells the client its id and then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 3)[1]
    connection = Connection(client.detach())
    argv, env, folder = connection.recv()
    os.close(0)
    if pid := os.fork():
        for stream in streams:
            os.close(stream)
        return connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.setsid()
    connection.send(os.getpid())
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, tempfile.tempdir = argv, None
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
    os._exit(1)
