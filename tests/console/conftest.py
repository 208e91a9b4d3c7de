"""One browser, one server and its API replica for all tests. Each test has a model of its own."""

import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest

from streamalign_client import Client
from tests.conftest import server_maker
from tests.console.console import KEYS, Console
from tests.support import tiny
from tests.support.browser import WIDTHS, chromium
from tests.support.processes import RedisServer

_numbers = itertools.count()


@pytest.fixture(scope="package")
def browser(program):
    with chromium(program("chromium")) as browser:
        yield browser


@pytest.fixture(scope="package")
def servers(browser, tmp_path_factory, bundle_dir):
    folder = tmp_path_factory.mktemp("console")
    with contextlib.closing(RedisServer(folder / "redis").start()) as redis, server_maker(folder, bundle_dir) as make:
        settings = {f"{scope}_keys": key for scope, key in KEYS.items()} | {"key": KEYS["admin"], "max_images": 64}
        settings |= {"image_store": str(folder / "images"), "bundles": json.dumps({"tiny": str(bundle_dir)})}
        main, replica = (make(role=role, redis_url=redis.url, **settings).launch() for role in ("all", "api"))
        yield SimpleNamespace(main=main.wait(), replica=replica.wait())


@pytest.fixture
def width():
    """A test of how things lie on the screen asks for `both_widths`."""
    return "phone"


@pytest.fixture
def make_console(browser, servers, tmp_path, width):
    with contextlib.ExitStack() as stack:

        def make(**learning):
            name, server = f"line-{next(_numbers)}", servers.main
            server.client.create_model(name, tiny.LEARNING | {"method": "memory"} | learning)
            stack.callback(server.client.delete_model, name)
            client = stack.enter_context(Client(server.url, key=KEYS["admin"], model=name))
            context = browser.new_context(viewport=WIDTHS[width], has_touch=width == "phone")
            page = stack.enter_context(context).new_page()
            console = Console(page, server.url, name, client, tmp_path)
            stack.callback(console.check_conduct)
            return console

        yield make


@pytest.fixture
def console(make_console):
    return make_console()


@pytest.fixture
def line(make_console):
    """An inspection model that gives verdicts, and in `spotted` a part that it rejects."""
    console = make_console(good=["k0"], image_size=tiny.SIZE)
    console.client.learn(*tiny.batch(1, [0], 60), wait=True)
    spotted = tiny.pixels(0, 500)
    spotted[2:10, 22:30] = 255 - spotted[2:10, 22:30]
    console.spotted = console.folder / "spotted.png"
    console.spotted.write_bytes(tiny.encoded(spotted.repeat(8, axis=0).repeat(8, axis=1)))
    return console
