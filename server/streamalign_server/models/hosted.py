"""One model in this process: it leads the model's log if it can, and follows it otherwise."""

import contextlib
import logging
import time
import weakref
from collections.abc import Callable

import redis

from streamalign.errors import StorageError
from streamalign.model.engine import Engine
from streamalign.storage import NewerFormatError
from streamalign_server.errors import DeletedError, LeaseLostError, LogError, LostLogError, UnavailableError, UnfitError
from streamalign_server.models.current import Current
from streamalign_server.models.engines import Engines
from streamalign_server.models.notes import Notes
from streamalign_server.models.traffic import Traffic
from streamalign_server.problems import full_disk
from streamalign_server.store import broadcast
from streamalign_server.store.identity import Setup
from streamalign_server.store.published import Published
from streamalign_server.store.stored import Store
from streamalign_server.writer.attempts import LASTING, PASSING
from streamalign_server.writer.replay import replayed
from streamalign_server.writer.saving import await_saves
from streamalign_server.writer.writer import Writer

logger = logging.getLogger(__name__)
_IDLE_SECONDS = 0.5
_SHORTEST_REST, _LONGEST_REST = 2.0, 60.0


class Hosted:
    """`engine` is that of the version which is served, and `next_engine` that of a relearning."""

    def __init__(self, name: str, store: Store, engines: Engines, engine: Engine) -> None:
        self.name, self.store, self.log, self.settings = name, store, store.log, store.settings
        self.current, self.traffic = Current(), Traffic(self.settings.drift_window)
        self.engine, self._engines, self.notes = engine, engines, Notes(store)
        self._made = weakref.WeakValueDictionary({store.identity.setup: engine})
        self.next_engine: Engine | None = None
        self._next_since = 0
        self._parts: broadcast.Parts = {}
        self._edition: object = None
        self.writer: Writer | None = None
        self.has_lease, self._can_replay = False, True
        self.problem: str | None = None
        self.due = 0.0  # when it next needs a turn
        self._problem_since = self._rest_until = self._rest = 0.0

    def engine_for(self, setup: Setup | None, patience: float = 0) -> Engine:
        setup = setup or self.store.identity.first
        return self._made.get(setup) or self._made.setdefault(setup, self._engines.make(setup, patience))

    def expect(self, engine: Engine, version: int) -> None:
        """Hold an engine until the entry at `version`, which asks for it, has had its turn."""
        if version > self.current.version:
            self._next_since, self.next_engine = version, engine

    def turn(self, doubt_the_device: Callable[[], None] = lambda: None, relearns: bool = True) -> None:
        """One entry's worth of work. A fault never blocks: it is on show until a later turn succeeds."""
        busy = False
        try:
            if time.monotonic() < self._rest_until:
                self._follow()
            else:
                busy = self._work(relearns)
                if not (self.writer and self.writer.is_replaying):  # a replay may meet the same fault again
                    self._show(None)
                self._rest = self._rest if busy else 0.0
        except LeaseLostError as error:
            logger.warning("The learner of %r stands by: %s", self.name, error)
            self.writer, self.has_lease = None, False
        except DeletedError:
            self.writer, self.has_lease = None, False  # the registry is about to hear of it
        except LASTING as error:
            self._show(f"Learning has stopped: {error}. See docs/durability.md", fault=str(error))
            if self.writer:
                self.writer.rescue()
            if not isinstance(error, LostLogError):
                self._step_down()
        except PASSING as error:
            self._pause(error)
            if not self.current.serving:
                self._serve_without_writing(error)
            if isinstance(error, UnfitError):
                doubt_the_device()
        except Exception as error:
            logger.exception("The learner of %r failed, and starts again from its checkpoint", self.name)
            self._show(f"The learner failed and is starting again: {error!r}")
            self._step_down()
            doubt_the_device()
        self.due = 0.0 if busy else time.monotonic() + _IDLE_SECONDS

    def give_up(self, reason: str) -> None:
        self._show(f"Learning is paused by its device, until this process is restarted: {reason}")
        self._step_down()

    def close(self, save: bool = True) -> None:
        try:
            if save and self.writer and not self.problem:
                self.writer.finish()
        except (*PASSING, *LASTING, LeaseLostError) as error:
            logger.error("The last updates of %r stay in the log, with no checkpoint: %s", self.name, error)
        await_saves()
        self.writer, self.has_lease = None, False
        self.store.lease.release()

    def _work(self, relearns: bool) -> bool:
        if not self.has_lease:
            self._follow()
            self.has_lease = self.settings.role != "api" and self.store.lease.acquire()
        if self.has_lease and not self.writer:
            self.writer = Writer(self.store, self.engine_for, self._install)
        return bool(self.writer and self.writer.step(relearns))

    def _follow(self) -> None:
        """Catch up with a writer in another process, skipping straight to its newest version."""
        try:
            position = self.log.position()
            edition = position.published, position.notes.get("edition")  # a version can be published again
            is_news = edition != self._edition and position.published >= max(self.current.version, 0)
            if is_news and (published := broadcast.fetch(self.log, self._parts)):
                self._install(published)
                self._edition = edition
            self._prepare()
        except StorageError as error:  # a writer replaces what is damaged, so that must not keep one from starting
            if self.settings.role == "api" or isinstance(error, NewerFormatError):
                raise LogError(str(error)) from error

    def _install(self, published: Published) -> None:
        """The served version never goes back."""
        if published.solution.version >= self.current.version:
            engine = self.engine_for(published.setup)
            if engine is not self.engine:
                self.traffic = Traffic(self.settings.drift_window)  # its features were another engine's
            self.engine = engine
            self.current.install(published, engine)
            self._prepare()

    def _prepare(self) -> None:
        """So that the switch finds its engine loaded."""
        if (serving := self.current.serving) and serving.version >= self._next_since:
            with contextlib.suppress(UnavailableError):
                self.next_engine = self.engine_for(setup) if (setup := serving.published.relearning) else None

    def _pause(self, error: Exception) -> None:
        source = "its device" if isinstance(error, UnfitError) else f"the disk of {self.settings.data_dir}"
        source = "another process" if isinstance(error, UnavailableError) else source
        source = "Redis" if isinstance(error, redis.RedisError) else source
        self._problem_since = self._problem_since if self.problem and source != "Redis" else time.monotonic()
        if full := full_disk(error, self.settings):
            self._show(f"{full}, and learning will go on by itself")
        else:
            self._show(f"Learning is paused by {source}, and will go on by itself: {error}")
        if self.settings.role == "learner" and time.monotonic() - self._problem_since > self.settings.lease_seconds:
            self._step_down()

    def _serve_without_writing(self, cause: Exception) -> None:
        """A start that cannot write still predicts, with the last version that was reported."""
        try:
            if self.settings.redis_url:
                if self.log.note("published") and (published := broadcast.fetch(self.log, self._parts)):
                    self._install(published)
            elif self._can_replay and full_disk(cause, self.settings):
                self._install(replayed(self.store, self.engine_for))
        except PASSING:
            pass  # the next turn tries again
        except Exception as error:
            if self._can_replay:
                logger.error("%s cannot predict until it can write: %s", self.name, error)
            self._can_replay = False

    def _step_down(self) -> None:
        """Another learner may manage. This one tries again after a rest, which grows while it keeps failing."""
        if self.has_lease:
            self.writer, self.has_lease = None, False
            self.store.lease.release()
            self._rest = min(max(2 * self._rest, _SHORTEST_REST), _LONGEST_REST)
            self._rest_until = time.monotonic() + self._rest

    def _show(self, problem: str | None, fault: str = "") -> None:
        """Log a problem when it begins and ends, and tell the replicas if Redis lets us."""
        if problem != self.problem:
            logger.log(
                logging.ERROR if problem else logging.INFO, "%s: %s", self.name, problem or f"Over: {self.problem}"
            )
        self.problem = problem
        if self.has_lease:
            trouble = problem or (self.writer.saver.trouble if self.writer else None)
            with contextlib.suppress(redis.RedisError, *LASTING, LeaseLostError):
                self.store.lease.note(fault=fault, trouble=trouble or "")
