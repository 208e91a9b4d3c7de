"""One model's trouble is not the others'."""

import gc
import weakref
from unittest import mock

import pytest

from streamalign_server.errors import NoSuchModelError
from streamalign_server.messages import Served
from streamalign_server.models.metrics import Metrics
from streamalign_server.store.datadir import DataDir


def test_a_model_that_cannot_be_opened_blocks_no_deletion(make_node):
    node = make_node().start()
    registry, metrics = node.registry, Metrics(node.registry)
    old = weakref.ref(registry.create("old", {}, ""))
    metrics.note(Served("old", "/model", 200, 0.1))
    with mock.patch.object(DataDir, "keep", side_effect=OSError("No space left")):
        with pytest.raises(OSError, match="No space left"):
            registry.create("new", {}, "")
        with pytest.raises(NoSuchModelError):
            registry.find("absent")
        for name in ("old", "new"):
            registry.delete(name)
    node.work()
    gc.collect()
    assert (list(registry.models), list(node.data_dir.glob("models/*")), old()) == (["default"], [], None)


def test_the_models_share_their_fifth_of_maxmemory(make_node, redis_server):
    redis_server.client.config_set("maxmemory", 100_000_000)
    node = make_node().start()
    alone = node.model.log.room(1 << 30)
    assert (alone, node.registry.create("second", {}, "").log.room(1 << 30)) == (20_000_000, 10_000_000)
