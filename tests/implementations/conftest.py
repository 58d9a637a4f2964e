import pytest


@pytest.fixture(autouse=True)
def workers_can_import_the_probes(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))


@pytest.fixture(autouse=True)
def jax_compiles_each_program_once(monkeypatch, cache):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
