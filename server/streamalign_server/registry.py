"""The models of this server, by name. Redis has the list, and each process follows it."""

import logging
import threading
import weakref
from typing import Any

from streamalign.config import LearningConfig
from streamalign.encoder.run import Backbone
from streamalign.errors import RefusedError, StreamAlignError
from streamalign.model.engine import Engine, trunk_key
from streamalign_server.errors import NoSuchModelError
from streamalign_server.hosted import Hosted
from streamalign_server.store import recovery
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity
from streamalign_server.store.log import Keyspace
from streamalign_server.store.names import Names
from streamalign_server.store.stored import Store
from streamalign_server.writer.attempts import is_out_of_memory

logger = logging.getLogger(__name__)


class Registry:
    def __init__(self, default: Hosted, folder: DataDir | None, asked: dict[str, Any], warnings: list[str]) -> None:
        self.default, self.asked, self.warnings, self._folder = default, asked, warnings, folder
        self.settings, self.client = default.settings, default.log.client
        self.models = {default.name: default}  # replaced and never changed, so any thread may read it
        self._names, self._lock = Names(Keyspace(self.client, default.name)), threading.Lock()
        self._deleted: list[Hosted] = []
        self.unfit: str | None = None  # why this process can neither learn nor predict, and should be restarted
        self._has_doubts = False
        config = default.engine.config
        self._backbones = weakref.WeakValueDictionary[object, Backbone]()
        self._backbones[trunk_key(default.engine.bundle.manifest, config)] = default.engine.backbone
        for identity in folder.named() if folder else ():
            self._attach(identity)
        for error in self.follow().values():
            raise error

    def find(self, name: str) -> Hosted:
        """Another process may have made it a moment ago."""
        if name not in self.models and (error := self.follow().get(name)):
            raise error
        if model := self.models.get(name):
            return model
        raise NoSuchModelError(
            f"there is no model named {name[:80]!r}; `streamalign models list` shows those there are"
        )

    def create(self, name: str, learning: dict[str, Any], made_by: str) -> Hosted:
        """Unless told otherwise, it cuts the encoder as the default model does, and so shares its trunk."""
        if name == self.default.name:
            raise RefusedError(f"a model named {name!r} exists: it is the default one; pick another name")
        trunk = self.default.engine.config.model_dump(include={"adapt_blocks", "precision"})
        identity = Identity.new(self.default.engine.bundle, LearningConfig(**trunk | learning), name=name)
        with self._lock:
            engine = self._engine(identity)  # before anything is stored, since it may refuse the settings
        self.default.log.check_current()
        self._names.add(identity, self.settings.max_models, made_by=made_by)
        model = self.find(name)
        del engine  # it kept a new backbone alive until now
        return model

    def delete(self, name: str) -> None:
        """Also one that cannot be opened."""
        if name == self.default.name:
            raise RefusedError(f"{name!r} is the default model, which goes only with its data directory")
        self._names.remove(name, self._names.ids().get(name) or self.find(name).log.model_id)
        self.follow()

    def follow(self) -> dict[str, Exception]:
        """Returns why models could not be opened. One that Redis has merely lost stays, and says so."""
        with self._lock:
            ids, errors = self._names.ids(), dict[str, Exception]()
            for name, model in self.models.items():
                if (
                    model is not self.default
                    and ids.get(name) != model.log.model_id
                    and self._names.was_deleted(model.log.model_id)
                ):
                    self.models = {other: each for other, each in self.models.items() if each is not model}
                    self._deleted.append(model)
                    model.current.close()
            for name in sorted(ids.keys() - self.models.keys()):
                try:
                    if identity := self._names.keyspace(ids[name]).identity():
                        self.models = self.models | {name: self._host(name, identity)}
                except (OSError, StreamAlignError) as error:
                    errors[name] = error
        return errors

    def tidy(self) -> None:
        """Close deleted models and remove their data. It is for the learner's thread, which may be using them."""
        while self._deleted:
            self._deleted[0].close(save=False)
            self._remove(self._deleted[0].store.identity)
            self._deleted.pop(0)

    def doubt_the_device(self) -> None:
        """For any thread that met an error which it cannot explain."""
        self._has_doubts = True

    def check_the_device(self) -> None:
        """If there are doubts. A CUDA context that has failed stays so, while memory may come back."""
        if not (self._has_doubts or self.unfit):
            return
        self._has_doubts, engine, unfit = False, self.default.engine, None
        try:
            engine.encode(engine.backbone.blank(1))
        except Exception as error:
            if not is_out_of_memory(error):
                unfit = f"the device {engine.backbone.device} fails even on a blank image: {error!r}"
        if unfit and not self.unfit:
            logger.error("This process cannot work, and leaves learning to others; restart it: %s", unfit)
        self.unfit = unfit

    def close(self) -> None:
        for model in (*self.models.values(), *self._deleted):
            model.store.close()

    def _host(self, name: str, identity: Identity) -> Hosted:
        identity = identity.told(self.settings.thumbnails)
        engine, folder = self._engine(identity), self._folder.of(identity) if self._folder else None
        if folder:
            folder.keep(identity, engine.bundle, has_log=True)
        settings = self.settings.model_copy(update={"archive": bool(self.default.store.archive), "labels": []})
        return Hosted(
            name, engine, Store(identity, self._names.keyspace(identity.model_id), folder, settings), settings
        )

    def _engine(self, identity: Identity) -> Engine:
        config, first = identity.config, self.default.engine
        key = trunk_key(first.bundle.manifest, config)
        engine = Engine(first.bundle, config, self._backbones.get(key) or first.backbone.device)
        self._backbones[key] = engine.backbone
        return engine

    def _attach(self, identity: Identity) -> None:
        """Check a model on disk against Redis."""
        assert self._folder
        if self._names.was_deleted(identity.model_id):
            self._remove(identity)
        else:
            keyspace = self._names.keyspace(identity.model_id)
            recovery.attach(identity, self._folder.of(identity), keyspace, self.settings, has_log=True)
            self._names.relist(identity)

    def _remove(self, identity: Identity) -> None:
        self._names.sweep(identity.model_id)
        if self._folder:
            self._folder.of(identity).remove()
        logger.info("The model %r is deleted", identity.name)
