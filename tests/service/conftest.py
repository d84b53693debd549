from contextlib import ExitStack

import pytest

from light_backend import LightBackend


@pytest.fixture
def start(tmp_path):
    """Starts a server of the test's own, and returns it with a client."""
    with ExitStack() as stack:

        def start(**settings):
            backend = stack.enter_context(LightBackend(tmp_path, **settings))
            return backend, stack.enter_context(backend.client())

        yield start


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """One server for the tests of a file that leave it in order."""
    with LightBackend(tmp_path_factory.mktemp("backend")) as backend:
        yield backend


@pytest.fixture
def client(backend):
    with backend.client() as client:
        yield client
