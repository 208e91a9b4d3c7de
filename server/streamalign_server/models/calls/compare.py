"""Tries bundles and sizes on a model's kept images, in a thread. Its progress is in Redis, for any replica to show."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence

import redis
import torch

from streamalign.config import LARGEST_UNTILED
from streamalign.encoder.encoded import Encoded
from streamalign.errors import RefusedError, StreamAlignError
from streamalign.evaluation import compare
from streamalign.evaluation.compare import Judge
from streamalign.memory.sources import Source
from streamalign.model.engine import Engine, trunk_key
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.models import Compared, Comparison
from streamalign_server.store.bundles import PATIENCE
from streamalign_server.writer.reading import ImageReader

logger = logging.getLogger(__name__)
Choice = tuple[str | None, int | None]  # a bundle's name and a size; None is the model's bundle, and the bundle's size

_SILENT_SECONDS, _KEPT_SECONDS = 900, 86_400  # a comparison whose process has died is forgotten after the first
_BATCH, _LARGER = 16, 4 / 3
_one_extra_trunk = threading.Lock()


class _StoppedError(Exception):
    pass


class Comparing(Base):
    @threaded
    def compare(self, bundles: list[str] | None, sizes: list[int] | None, count: int) -> Comparison:
        published, engine = self.serving.published, self.serving.engine
        if engine.config.good:
            raise RefusedError("this compares classifiers; for an inspection model, use `streamalign eval --bundle`")
        if not self._keeps_files():
            raise ProblemError(409, "no_archive", "this model keeps no images to compare on; serve it with --archive")
        kept = (each for page in published.sources.pages for each in page.sources() if each.image.form != "thumbnail")
        sources, choices = compare.some_of(kept, count), self._choices(bundles, sizes)
        if self._stored().status == "running":
            raise ProblemError(409, "comparing", "a comparison is under way; wait for it, or stop it")
        progress = Comparison(
            id=uuid.uuid4().hex,
            status="running",
            total=len(sources) * len(choices),
            images=len(sources),
            classes=len({each.class_id for each in sources}),
        )
        self.log.client.set(self.log.key("compare"), progress.model_dump_json(), ex=_SILENT_SECONDS)
        threading.Thread(
            target=self._run, args=(progress.model_copy(deep=True), sources, choices), name="compare"
        ).start()
        return progress

    @threaded
    def comparison(self) -> Comparison:
        """`current` is as of now, since the model may have relearned."""
        found, engine, ids = self._stored(), self.serving.engine, self.registry.engines.bundles.names()
        best = max(found.rows, key=lambda row: (row.accuracy, -row.milliseconds), default=None)
        for row in found.rows:
            row.current = (row.bundle_id, row.image_size) == (engine.bundle.manifest.id, engine.backbone.image_size)
            row.best = row is best and found.status == "done"
            row.bundle = row.bundle or next((name for name, id_ in ids.items() if id_ == row.bundle_id), None)
        return found

    @threaded
    def stop_comparing(self) -> Comparison:
        self.log.client.delete(self.log.key("compare"))
        return Comparison()

    def _stored(self) -> Comparison:
        return Comparison.model_validate_json(self.log.client.get(self.log.key("compare")) or "{}")

    def _choices(self, bundles: list[str] | None, sizes: list[int] | None) -> list[Choice]:
        """The model as it is comes first. By default it is also tried with more pixels."""
        engine, store = self.serving.engine, self.registry.engines.bundles
        own, size = engine.bundle.manifest, engine.backbone.image_size
        names = {store.id_of(name): name for name in bundles or store.names()}
        choices: list[Choice] = [(None, size)]
        if not (bundles or sizes) and size * _LARGER <= LARGEST_UNTILED:
            choices.append((None, round(size * _LARGER)))
        for id_, name in names.items():
            usual: Choice = (None, own.encoder.image_size) if id_ == own.id else (name, None)
            choices += [(usual[0], each) for each in sizes] if sizes else [usual]
        return [*dict.fromkeys(choices)]

    def _run(self, progress: Comparison, sources: Sequence[Source], choices: Sequence[Choice]) -> None:
        errors, judge = [], Judge()
        try:
            for number, (name, size) in enumerate(choices, 1):
                try:
                    with _one_extra_trunk:
                        row = self._tried(name, size, sources, progress, judge)
                    if (row.bundle_id, row.image_size) not in [
                        (each.bundle_id, each.image_size) for each in progress.rows
                    ]:
                        progress.rows.append(row)
                except (StreamAlignError, OSError, RuntimeError) as error:  # a download, or the device's memory
                    errors.append(f"{name or 'its own bundle'}: {error}")
                progress.done, progress.error = number * len(sources), "; ".join(errors) or None
                self._tell(progress)
            progress.status = "done" if progress.rows else "failed"
            self._tell(progress)
        except _StoppedError:
            pass
        except redis.RedisError as error:
            logger.warning("The comparison for %r has ended early: %s", self.model.name, error)

    def _tried(
        self, name: str | None, size: int | None, sources: Sequence[Source], progress: Comparison, judge: Judge
    ) -> Compared:
        """Its engine is not the registry's, which would copy the bundle into the data directory."""
        engines, own = self.registry.engines, self.serving.engine
        bundle = engines.bundles.load(engines.bundles.id_of(name), PATIENCE) if name else own.bundle
        config = compare.config_for(own.config, size)
        engine = Engine(bundle, config, engines.backbones.get(trunk_key(bundle.manifest, config)) or engines.device)
        if not (batches := [*self._batches(engine, sources, progress)]):
            raise RefusedError("none of the kept images could be read")
        ids, features, colours, seconds = zip(*batches, strict=True)
        encoded = Encoded(torch.empty(0), torch.cat(features), colours=torch.cat(colours))
        accuracy, margin = judge.accuracy(engine, encoded, [id_ for each in ids for id_ in each])
        return Compared(
            bundle=name,
            bundle_id=bundle.manifest.id,
            image_size=engine.backbone.image_size,
            accuracy=accuracy,
            margin=margin,
            milliseconds=1000 * sorted(seconds)[len(seconds) // 4],  # other work only ever adds time
        )

    def _batches(
        self, engine: Engine, sources: Sequence[Source], progress: Comparison
    ) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor, float]]:
        """For each batch: the class ids, the features, the colours and the seconds for an image."""
        reader = ImageReader(self.store.images, self.settings)
        for start in range(0, len(sources), _BATCH):
            batch = sources[start : start + _BATCH]
            pairs = zip(batch, reader.readable([each.image for each in batch], engine.framing), strict=True)
            if read := [(source.class_id, pixels) for source, pixels in pairs if pixels is not None]:
                self.service.batcher.give_way()
                started, encoded = time.perf_counter(), engine.encode([pixels for _, pixels in read])
                assert encoded.colours is not None
                seconds = (time.perf_counter() - started) / len(read)
                yield [id_ for id_, _ in read], encoded.features, encoded.colours, seconds
            progress.done += len(batch)
            self._tell(progress)

    def _tell(self, progress: Comparison) -> None:
        if self._stored().id != progress.id:
            raise _StoppedError
        if is_closing := self.model.current.is_closing:
            progress.status, progress.error = "failed", "the server stopped before the comparison had ended"
        seconds = _SILENT_SECONDS if progress.status == "running" else _KEPT_SECONDS
        self.log.client.set(self.log.key("compare"), progress.model_dump_json(), ex=seconds, xx=True)
        if is_closing:
            raise _StoppedError
