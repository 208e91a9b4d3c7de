"""The learned samples: which there are, and what they look like."""

import contextlib
import json

from streamalign.memory.sample_ids import file_key, key_of
from streamalign.memory.withheld import is_withheld
from streamalign_server.errors import MissingImageError
from streamalign_server.messages import Picture
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.samples import Known, Sample, Samples
from streamalign_server.store.sweep import Swept


class Sampling(Base):
    @threaded
    def samples(
        self, label: str | None, version: int | None, suspect: bool, duplicates: bool, offset: int, limit: int
    ) -> Samples:
        catalogue, part = self.serving.published.solution.catalogue, slice(offset, offset + limit)
        found, total = catalogue.select(label, version, suspect, part, duplicates) if catalogue else ([], 0)
        hidden = ["suggestion", "confidence"] * (not suspect) + ["group"] * (not duplicates)
        shown = [Sample(**{name: value for name, value in vars(each).items() if name not in hidden}) for each in found]
        for sample in shown:
            if outline := self.serving.published.marks.by_key.get(key_of(sample.id)):
                sample.marks = json.loads(outline.marks)
        return Samples(samples=shown, total=total, next_offset=part.stop if part.stop < total else None)

    @threaded
    def picture(self, sample_id: str) -> Picture:
        published = self.serving.published
        if not (known := published.ids.resolve([sample_id])[0]):
            raise ProblemError(404, "no_such_sample", f"there is no sample {sample_id!r} in the retract window")
        with contextlib.suppress(KeyError, MissingImageError):
            return self._picture(published.sources.find([known.key])[known.key].image)
        detail = "this sample has no picture: none was kept when it was learned, or it has gone to make room"
        raise ProblemError(404, "no_thumbnail", detail)

    @threaded
    def known(self, sample_ids: tuple[str, ...], labels: tuple[str, ...]) -> Known:
        published, notes = self.serving.published, self.log.position().notes
        classes, found, swept = published.solution.classes, published.ids.resolve(sample_ids), Swept.of(notes)
        has = [
            each is not None and each.class_id == classes.ids.get(label)
            for each, label in zip(found, labels, strict=True)
        ]
        subjects = [(key_of(each), file_key(each)) for each in sample_ids]
        withheld = is_withheld(published.withheld, subjects, labels, classes)
        sources = published.sources.find([each.key for each in found if each])

        def lacks_image(key: int) -> bool:
            """One that went to make room would only go again."""
            if (source := sources.get(key)) is None or source.image.form != "file":
                return True
            return not swept.is_full and not self.store.images.has(source.image.digest)

        wants_files = notes.get("keep") == "files"
        outlines = [published.marks.by_key.get(each.key) if each else None for each in found]
        return Known(
            known=[*map(bool.__or__, has, withheld)],
            withheld=[each and not is_had for each, is_had in zip(withheld, has, strict=True)],
            taught=[each is not None for each in found],
            marked=[each is not None for each in outlines],
            learned_marks=[each.learned if each else "" for each in outlines],
            lacks_image=[
                bool(wants_files and each and is_had and lacks_image(each.key))
                for each, is_had in zip(found, has, strict=True)
            ],
        )
