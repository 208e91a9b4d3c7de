"""Images that were held after a prediction: which are worth a label, and their labels."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Literal

import redis
import torch

from streamalign.encoder.colours import COLOURS
from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError, ItemsError
from streamalign.model.predictor import Prediction
from streamalign.model.reviewing import reviewed
from streamalign_server.messages import ChangeOptions, Picture
from streamalign_server.models import inspected
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Answer
from streamalign_server.models.calls.learn import Learning
from streamalign_server.models.current import Serving
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.review import HeldImage, Review, ReviewGroup
from streamalign_server.store.record import Recorded
from streamalign_server.writer.reading import ImageReader

_MOST_ENCODED = 64  # in one call, of the images that were held before the model relearned


class Reviewing(Learning):
    async def feedback(
        self,
        ids: tuple[str, ...],
        labels: tuple[str, ...],
        marks: tuple[str, ...] | None,
        only_new: bool,
        again: bool,
        options: ChangeOptions,
    ) -> Answer:
        if repeat := await self._repeat(
            options, ticket := self._ticket(options, "feedback", ids, labels, *marks or ())
        ):
            return repeat
        warnings, held = self._check_classes(labels), await self._all_held(ids, only_new)
        images, names = [each.image for each in held], [each.name for each in held]
        files = {each.digest: await threaded(self.store.images.read)(each.digest) for each in images}
        entry = self._entry(images, labels, ids, names, again=again, only_new=only_new, marks=self._checked(marks))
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
    def review(self, offset: int, limit: int, singly: bool) -> Review:
        """Groups, or `singly` the images most worth a label. Those that were skipped come after all others."""
        serving, latest = self.serving, self.store.record.latest()
        aside = self.store.record.set_aside()
        waiting = [
            each
            for each, has_label in zip(latest, self._labeled(latest), strict=True)
            if not has_label and aside.get(each.id) != "discarded"
        ]
        if serving.engine.config.good and serving.published.solution.labels:
            ordered, end = inspected.worth_a_look(waiting, aside), offset + limit
            found = inspected.groups(ordered[offset:end], serving, ImageReader(self.store.images, self.settings))
            images = [each.images[0] for each in found] if singly else None
            following = end if end < len(ordered) else None
            return Review(held=len(waiting), total=len(ordered), next_offset=following, groups=found, images=images)
        held, encoded = self._encoded(waiting if serving.published.solution.labels else [], serving)
        total, parts = 0, list[Iterable[list[HeldImage]]]()
        for is_skipped in (False, True):
            if rows := [row for row, each in enumerate(held) if (each.id in aside) == is_skipped]:
                pool, answers = reviewed(serving.predictor, encoded[rows])
                total += len(pool.rows) if singly else pool.group_count
                groups = ([row] for row in pool.order()) if singly else pool.groups()
                parts.append(self._described(groups, [held[row] for row in rows], answers))
        page = [*itertools.islice(itertools.chain(*parts), offset, offset + limit)]
        return Review(
            held=len(waiting),
            total=total,
            next_offset=offset + limit if offset + limit < total else None,
            groups=[
                ReviewGroup(suggestion=None if each[0].unknown else each[0].label, pure=len(each) > 1, images=each)
                for each in page
            ],
            images=[image for each in page for image in each] if singly else None,
        )

    async def set_aside(self, ids: tuple[str, ...], how: Literal["skipped", "discarded"]) -> None:
        await self._all_held(ids, False)
        await threaded(self.store.record.update)("aside", dict.fromkeys(ids, how.encode()))

    def _described(
        self, groups: Iterable[list[int]], held: list[Recorded], answers: list[Prediction]
    ) -> Iterator[list[HeldImage]]:
        def image(row: int) -> HeldImage:
            fields = vars(answers[row]) | {"top": [*map(vars, answers[row].top)]}
            return HeldImage.model_validate(fields | {"id": held[row].id, "name": held[row].name or None})

        most = self.settings.max_images  # so that one /feedback can name a whole group
        return ([*map(image, rows[:most])] for rows in groups)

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
        published = self.serving.published
        failed = {each["version"] for each in self.log.reports("failed", 1000, 2**53)}
        return [
            known is not None
            or bool(each.labeled and each.labeled not in failed and not published.undoing(each.labeled))
            for each, known in zip(images, published.ids.resolve([each.id for each in images]), strict=True)
        ]

    def _encoded(self, images: list[Recorded], serving: Serving) -> tuple[list[Recorded], Encoded]:
        """Those whose features are this engine's, after making some more of them so, and those features."""
        tag, reader = self._tag(serving), ImageReader(self.store.images, self.settings)
        features = {each.id: each.features for each in images if each.features.startswith(tag)}
        stale = [each for each in images if each.id not in features][:_MOST_ENCODED]
        pixels = zip(stale, reader.readable([each.image for each in stale], serving.engine.framing), strict=True)
        if fresh := {each.id: image for each, image in pixels if image is not None}:
            encoded = serving.engine.encode([*fresh.values()])
            assert encoded.colours is not None
            rows = torch.cat([encoded.features, encoded.colours], dim=1).numpy()
            features |= {id_: tag + row.tobytes() for id_, row in zip(fresh, rows, strict=True)}
        if stale:  # the tag alone marks one that cannot be read, so that it is not tried again
            self.store.record.update("features", {each.id: features.get(each.id, tag) for each in stale})
        if not (held := [each for each in images if features.get(each.id, tag) != tag]):
            return [], Encoded(torch.empty(0), torch.empty(0))
        width = serving.engine.backbone.width  # formats 1 and 2 held no colours
        data = bytearray().join(
            features[each.id].removeprefix(tag).ljust(4 * (width + COLOURS), b"\0") for each in held
        )
        found = torch.frombuffer(data, dtype=torch.float32).view(len(held), -1)
        return held, Encoded(found[:, :0], found[:, :width], colours=found[:, width:])
