"""Makes the models' engines. Those that agree share a trunk, which is freed with the last of them."""

import threading
import weakref
from collections.abc import Hashable, Iterable

import torch

from streamalign.encoder.run import Backbone
from streamalign.errors import RefusedError
from streamalign.model.engine import Engine, trunk_key
from streamalign_server.store.bundles import Bundles
from streamalign_server.store.identity import Setup


class Engines:
    def __init__(self, bundles: Bundles, device: torch.device) -> None:
        self.bundles, self.device, self._lock = bundles, device, threading.Lock()
        self.backbones = weakref.WeakValueDictionary[Hashable, Backbone]()

    def make(self, setup: Setup, patience: float = 0) -> Engine:
        """`patience` is for a bundle that another process must send."""
        bundle = self.bundles.load(setup.bundle_id, patience)
        with self._lock:
            key = trunk_key(bundle.manifest, setup.config)
            engine = Engine(bundle, setup.config, self.backbones.get(key) or self.device)
            self.backbones[key] = engine.backbone
        self.bundles.keep(bundle)
        return engine

    def check_room(self, setup: Setup, in_use: Iterable[Engine], most: int, patience: float) -> None:
        keys = {trunk_key(each.bundle.manifest, each.config) for each in in_use}
        if (
            len(keys) >= most
            and trunk_key(self.bundles.load(setup.bundle_id, patience).manifest, setup.config) not in keys
        ):
            raise RefusedError(
                f"this would load one trunk more than max_trunks ({most}); give it the bundle, image_size, "
                "adapt_blocks, precision and int8_scheme of another model, delete a model, or raise the limit"
            )
