import pytest


@pytest.fixture(autouse=True)
def workers_can_import_the_probes(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
