import contextlib
import gc
import os
import secrets
import sys
import tempfile

import pytest
from hypothesis import settings

from suite.cache import cache_folder
from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.engine import disturbance, measure, verify
from suite.engine.cache_keys import CacheKeys
from suite.engine.race import Race
from suite.plan import machine
from tests import fork_server, side_by_side
from tests.stand_in import Workers, pass_parity

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# For the tests that build Keras models in this process. Workers choose their own backend.
os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")
os.environ["EPOCHBENCH_SECRET"] = secrets.token_hex()  # The tests leave the user's file alone.
side_by_side.enter_worker()
gc.set_threshold(fork_server.GC_THRESHOLD)


SERVERS = pytest.StashKey[str]()


def pytest_configure(config):
    """All of pytest-xdist's workers share one folder of fork servers."""
    if shared := getattr(config, "workerinput", None):
        config.stash[SERVERS] = shared["servers"]
    else:
        folder = tempfile.TemporaryDirectory(prefix="servers", ignore_cleanup_errors=True)
        config.stash[SERVERS] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    # Beside another test, NumPy's threads would mostly spin while they wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = node.config.stash[SERVERS]


def pytest_collection_modifyitems(items):
    side_by_side.order(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """This is no fixture, so that it also covers the fixtures that several tests share."""
    if item.path.parent.name == "bench":  # It measures for real.
        return (yield)
    with side_by_side.turn_of(item), contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("PYTHONPATH", str(item.config.rootpath))  # For the tests' own jobs.
        patch.setenv("KERAS_BACKEND", "torch")  # A job that runs in this process may change it.
        if not side_by_side.is_alone(item):
            stack.enter_context(side_by_side.ignoring_other_programs())
        if sys.platform == "linux" and not item.get_closest_marker("fresh_workers"):
            patch.setenv(fork_server.FOLDER, item.config.stash[SERVERS])
            if not item.get_closest_marker("slow"):
                patch.setenv(
                    "JAX_DISABLE_MOST_OPTIMIZATIONS", "1"
                )  # Compiling is most of its time.
            stack.enter_context(fork_server.forking())
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not machine.has_nvidia_driver():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The tests leave the user's cache alone, but for TensorFlow's own environment."""
    folder, environments = tmp_path_factory.mktemp("cache"), cache_folder() / "environments"
    if environments.exists():
        (folder / "environments").symlink_to(environments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPOCHBENCH_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def sample(cache):
    return prepare("sample", Flags()).dataset


@pytest.fixture(scope="session")
def images(sample):
    """Sixty real images as (N, 28, 28), and their labels."""
    return sample.array("raw_train")[:60, ..., 0].copy(), sample.array("y_train")[:60].copy()


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(verify.Verifier, "verify", pass_parity)
    monkeypatch.setattr(measure, "take_turns", stand_in := Workers())
    monkeypatch.setattr(Race, "heat", lambda *arguments: stand_in.heat(*arguments))
    installation = secrets.token_hex()  # No other test's race is remembered for this one.
    monkeypatch.setattr(CacheKeys, "_installation", lambda *_: installation)
    monkeypatch.setattr(disturbance, "wait_for_quiet", lambda *_: None)
    return stand_in


@pytest.fixture(autouse=True)
def no_job_leaves_traces():
    """A job that runs in this process hides JAX and replaces kernels, as it would in a worker."""
    yield
    if kernels := sys.modules.get("suite.frameworks.torch.kernels"):
        kernels.restore_kernels()
    if sys.modules.get("jax", True) is None:
        del sys.modules["jax"]
