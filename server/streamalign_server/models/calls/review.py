"""Images that were held after a prediction: which are worth a label, and their labels."""

import contextlib
from dataclasses import replace

import redis
import torch

from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError, ItemsError
from streamalign.memory import review as reviewing
from streamalign_server.messages import ChangeOptions, Picture
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Answer
from streamalign_server.models.calls.learn import Learning
from streamalign_server.models.current import Serving
from streamalign_server.problems import ProblemError
from streamalign_server.schemas import HeldImage, Review, ReviewGroup
from streamalign_server.store.record import Recorded
from streamalign_server.writer.reading import ImageReader

_MOST_ENCODED = 64  # in one call, of the images that were held before the model relearned


class Reviewing(Learning):
    async def feedback(
        self, ids: tuple[str, ...], labels: tuple[str, ...], only_new: bool, again: bool, options: ChangeOptions
    ) -> Answer:
        if repeat := await self._repeat(options, ticket := self._ticket(options, "feedback", ids, labels)):
            return repeat
        warnings, held = self._check_classes(labels), await self._all_held(ids, only_new)
        images, names = [each.image for each in held], [each.name for each in held]
        files = {each.digest: await threaded(self.store.images.read)(each.digest) for each in images}
        entry = self._entry(images, labels, ids, names, again=again, only_new=only_new)
        version, duplicate = await self._append(entry, files, ticket)
        answer = await self._answer(options, version, duplicate, entry, warnings)
        with contextlib.suppress(redis.RedisError):  # the batch is acknowledged either way
            # They stay held, so that a wrong label can be corrected or taken back.
            await threaded(self.store.record.update)("labeled", dict.fromkeys(ids, version))
        return answer

    @threaded
    def held_picture(self, id_: str) -> Picture:
        if not (held := self.store.record.find([id_])[0]):
            raise ProblemError(404, "expired_id", f"the id {id_!r} has expired or never existed")
        return self._picture(held.image)

    @threaded
    def review(self, limit: int) -> Review:
        serving, latest = self.serving, self.store.record.latest()
        waiting = [each for each, has_label in zip(latest, self._labeled(latest), strict=True) if not has_label]
        solution, (held, features) = serving.published.solution, self._encoded(waiting, serving)
        if not held or not solution.labels:
            return Review(held=len(waiting), groups=[])
        memory = serving.engine.predictor(
            replace(solution.memory_alone(), inspection=None)
        )  # only the features are held
        scores = memory.scores(Encoded(torch.empty(0), features))
        (confidence, columns), novelty = scores["probabilities"].cpu().max(1), scores["novelty"].cpu()
        rate = serving.predictor.config.unknown_rate

        def image(row: int) -> HeldImage:
            strange = float(novelty[row])
            label, sure = solution.labels[columns[row]], float(confidence[row])
            return HeldImage(
                id=held[row].id,
                name=held[row].name or None,
                label=label,
                confidence=sure,
                novelty=strange,
                unknown=strange > 1 - rate,
            )

        groups = reviewing.review(solution.memory.plda, features, confidence, novelty, columns, rate)[:limit]
        most = self.settings.max_images  # so that one /feedback can name a whole group
        shown = [
            ReviewGroup(
                suggestion=None if each.suggestion is None else solution.labels[each.suggestion],
                images=[*map(image, each.rows[:most])],
            )
            for each in groups
        ]
        return Review(held=len(waiting), groups=shown)

    @threaded
    def _all_held(self, ids: tuple[str, ...], only_new: bool) -> list[Recorded]:
        found, gone = self.store.record.find(ids), "has expired or never existed; send the image to /learn"
        errors = {
            at: InputError(f"the id {ids[at]!r} {gone}", "expired_id") for at, each in enumerate(found) if not each
        }
        held = [*filter(None, found)]
        if only_new and not errors:
            errors = {
                at: InputError(f"the image {ids[at]!r} was given a label meanwhile", "already_labeled")
                for at, has_label in enumerate(self._labeled(held))
                if has_label
            }
        if errors:
            raise ItemsError(errors)
        return held

    def _labeled(self, images: list[Recorded]) -> list[bool]:
        """By any route. A label whose update failed or was taken back does not count."""
        published, failed = (
            self.serving.published,
            {each["version"] for each in self.log.reports("failed", 1000, 2**53)},
        )
        return [
            known is not None
            or bool(each.labeled and each.labeled not in failed and not published.undoing(each.labeled))
            for each, known in zip(images, published.ids.resolve([each.id for each in images]), strict=True)
        ]

    def _encoded(self, images: list[Recorded], serving: Serving) -> tuple[list[Recorded], torch.Tensor]:
        """Those whose features are this engine's, after making some more of them so, and those features."""
        tag, reader = self._tag(serving), ImageReader(self.store.images, self.settings)
        features = {each.id: each.features for each in images if each.features.startswith(tag)}
        stale = [each for each in images if each.id not in features][:_MOST_ENCODED]
        pixels = zip(stale, reader.readable([each.image for each in stale], serving.engine.framing), strict=True)
        if fresh := {each.id: image for each, image in pixels if image is not None}:
            rows = serving.engine.encode([*fresh.values()]).features.numpy()
            features |= {id_: tag + row.tobytes() for id_, row in zip(fresh, rows, strict=True)}
        if stale:  # the tag alone marks one that cannot be read, so that it is not tried again
            self.store.record.update("features", {each.id: features.get(each.id, tag) for each in stale})
        if not (held := [each for each in images if features.get(each.id, tag) != tag]):
            return [], torch.empty(0)
        data = bytearray(b"".join(features[each.id].removeprefix(tag) for each in held))
        return held, torch.frombuffer(data, dtype=torch.float32).view(len(held), -1)
