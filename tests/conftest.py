import contextlib
import itertools
import os
import shutil

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and their servers inherit this

import pytest
import torch
from hypothesis import settings

from streamalign import Bundle, Learner, LearningConfig
from tests.support import tiny
from tests.support.nodes import Node
from tests.support.processes import RedisServer, Server

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bundle_dir(tmp_path_factory):
    return tiny.write_bundle(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def other_bundle_dir(tmp_path_factory):
    """With features of another width."""
    return tiny.write_bundle(tmp_path_factory.mktemp("other"), "test_vit3")


@pytest.fixture(scope="session")
def bundle(bundle_dir):
    return Bundle.load(bundle_dir)


@pytest.fixture
def make_learner(bundle):
    return lambda **config: Learner(bundle, LearningConfig(**tiny.LEARNING | config), device="cpu")


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@contextlib.contextmanager
def server_maker(folder, bundle_dir):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(learning=None, **settings):
            settings = {"bundle": bundle_dir, "device": "cpu", "forked": True} | settings
            server = Server(folder / f"server{next(numbers)}", tiny.LEARNING | (learning or {}), **settings)
            stack.callback(server.close)
            return server

        yield make


@pytest.fixture
def make_server(tmp_path, bundle_dir):
    with server_maker(tmp_path, bundle_dir) as make:
        yield make


@pytest.fixture(scope="module")
def make_shared_server(tmp_path_factory, bundle_dir):
    with server_maker(tmp_path_factory.mktemp("shared"), bundle_dir) as make:
        yield make


@pytest.fixture
def redis_server(tmp_path):
    with contextlib.closing(RedisServer(tmp_path / "redis").start()) as server:
        yield server


@pytest.fixture
def make_node(tmp_path, bundle_dir, redis_server):
    """Pass `redis_url=None` for an embedded Redis."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(learning=None, **settings):
            every = {"data_dir": tmp_path / f"node{next(numbers)}", "bundle": bundle_dir, "redis_url": redis_server.url}
            node = Node(learning={"method": "memory"} | (learning or {}), **every | settings)
            stack.callback(node.kill)
            return node

        yield make


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def program():
    """Finds a system program. A test skips without it, except in CI."""

    def find(name):
        if path := shutil.which(name):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return find
