"""The models of this server, by name. Redis has the list, and each process follows it."""

import contextlib
import logging
import threading
from typing import Any

import redis

from streamalign.config import LearningConfig
from streamalign.errors import RefusedError, StreamAlignError
from streamalign_server.errors import NoSuchModelError, UnavailableError
from streamalign_server.models.engines import Engines
from streamalign_server.models.hosted import Hosted
from streamalign_server.problems import full_disk
from streamalign_server.store import recovery
from streamalign_server.store.bundles import PATIENCE
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity, Setup
from streamalign_server.store.images.places import shared_place
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.names import Names
from streamalign_server.store.stored import Store
from streamalign_server.writer.attempts import is_out_of_memory
from streamalign_server.writer.saving import await_saves

logger = logging.getLogger(__name__)


class Registry:
    def __init__(
        self, default: Hosted, engines: Engines, folder: DataDir | None, asked: dict[str, Any], warnings: list[str]
    ) -> None:
        self.default, self.engines, self.asked, self.warnings, self._folder = default, engines, asked, warnings, folder
        self.settings, self.client = default.settings, default.log.client
        self.models = {default.name: default}  # replaced and never changed, so any thread may read it
        self._names, self._lock = Names(Keyspace(self.client, default.name)), threading.Lock()
        self._deleted: list[Hosted] = []
        self.unfit: str | None = None  # why this process can neither learn nor predict, and should be restarted
        self._has_doubts = False
        self._looked_at: object = None
        for identity in folder.named() if folder else ():
            self._attach(identity)
        for error in self.follow().values():
            if not (isinstance(error, UnavailableError) or full_disk(error, self.settings)):  # the loop tries again
                raise error

    def find(self, name: str) -> Hosted:
        """Another process may have made it a moment ago."""
        if name not in self.models and (error := self.follow(PATIENCE).get(name)):
            raise error
        if model := self.models.get(name):
            return model
        raise NoSuchModelError(
            f"there is no model named {name[:80]!r}; `streamalign models list` shows those there are"
        )

    def create(self, name: str, learning: dict[str, Any], made_by: str) -> Hosted:
        """Unless told otherwise, it has the default model's bundle and precision, and its cut if of the same kind."""
        if name == self.default.name:
            raise RefusedError(f"a model named {name!r} exists: it is the default one; pick another name")
        default = self.default.engine.config
        followed = {"precision", "adapt_blocks"} if bool(default.good) == bool(learning.get("good")) else {"precision"}
        config = LearningConfig(**default.model_dump(include=followed) | learning)
        own = self.default.engine.bundle.manifest.id
        setup = Setup.of(self.engines.bundles.id_of(config.bundle) if config.bundle else own, config)
        self.check_room(setup)
        engine = self.engines.make(setup, PATIENCE)  # before the model is stored, since it may refuse the settings
        identity = Identity.new(
            setup, name=name, keep=self.default.log.note("keep") or self.default.store.identity.keep
        )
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

    def follow(self, patience: float = 0) -> dict[str, Exception]:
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
                        self.models = self.models | {name: self._host(name, identity, patience)}
                except (OSError, StreamAlignError) as error:
                    errors[name] = error
        return errors

    def tidy(self) -> None:
        """Close deleted models and remove what none needs. It is for the learner's thread, which may be using them."""
        while self._deleted:
            self._deleted[0].close(save=False)
            self._remove(self._deleted[0].store.identity)
            self._deleted.pop(0)
            if writer := self.default.writer:
                writer.saver.note_deleted_keys()
        self._remove_unused_bundles()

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

    def check_room(self, setup: Setup) -> None:
        in_use = (engine for model in self.models.values() for engine in (model.engine, model.next_engine) if engine)
        self.engines.check_room(setup, in_use, self.settings.max_trunks, PATIENCE)

    def _remove_unused_bundles(self) -> None:
        """Only the process that leads every model knows what they need. It looks again after each checkpoint."""
        models, bundles = [*self.models.values()], self.engines.bundles
        served = [each.current.serving for each in models if each.writer and each.current.serving]
        if not (unused := bundles.idle()) or len(served) < len(models):
            return
        unused -= {each.store.identity.bundle_id for each in models}
        unused -= {each.setup.bundle_id for one in served for each in one.published.snapshots if each.setup}
        if not unused or self._names.ids().keys() - {each.name for each in models}:
            return
        if (now := (unused, [each.log.note("checkpoint_time") for each in models])) != self._looked_at:
            await_saves()
            bundles.remove(unused.difference(*(each.store.bundles_in_use() for each in models)))
            self._looked_at = now

    def _host(self, name: str, identity: Identity, patience: float) -> Hosted:
        folder = self._folder.of(identity) if self._folder else None
        on_disk = folder.identity()[0] if folder else None  # it tells whether an earlier format had an archive
        identity = identity.model_copy(update={"keep": on_disk.keep} if on_disk else {}).told(self.settings)
        engine = self.engines.make(identity.setup, patience)
        if folder:
            folder.keep(identity, has_log=True)
        settings = self.settings.model_copy(update={"labels": []})
        return Hosted(
            name, Store(identity, self._names.keyspace(identity.model_id), folder, settings), self.engines, engine
        )

    def _attach(self, identity: Identity) -> None:
        """Check a model on disk against Redis."""
        assert self._folder
        if self._names.was_deleted(identity.model_id):
            with contextlib.suppress(redis.ResponseError):  # if it takes no writes, the next start goes on
                self._remove(identity)
        else:
            keyspace = self._names.keyspace(identity.model_id)
            recovery.attach(identity, self._folder.of(identity), keyspace, self.settings, has_log=True)
            self._names.relist(identity, self._folder.of(identity).path)

    def _remove(self, identity: Identity) -> None:
        self._names.sweep(identity.model_id)
        if self._folder:
            if self.settings.image_store:
                shared_place(self.settings.image_store, identity.model_id).clear()
            self._folder.of(identity).remove()
        logger.info("The model %r is deleted", identity.name)
