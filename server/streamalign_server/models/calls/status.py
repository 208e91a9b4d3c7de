"""What a model is like right now."""

import json
import math
import time
from collections import Counter
from typing import Any

import redis

from streamalign.config import LIVE
from streamalign.model.engine import inspection_size
from streamalign_server import disk
from streamalign_server.errors import LogError
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.models.current import Serving
from streamalign_server.problems import storage_trouble
from streamalign_server.schemas.classes import Classes, ClassInfo, Confusion
from streamalign_server.schemas.status import (
    Audit,
    Drift,
    Inspection,
    KeptImages,
    Limits,
    Mix,
    Model,
    Recent,
    Relearning,
)
from streamalign_server.store.published import Health
from streamalign_server.store.sweep import Swept


class Describing(Base):
    @threaded
    def describe(self, scope: str) -> Model:
        serving, model = self.serving, self.model
        accepted, notes, problems = None, dict[str, str](), [model.problem] if model.problem else []
        gaps: list[str] = []
        try:
            position = self.log.position()
            accepted, notes = position.head, position.notes
            gaps = self._gaps_of_today() if serving.predictor.config.keep != "asked" else []
            problems = problems or [*filter(None, [position.trouble or position.fault])]
            self.store.require_room()
        except (redis.RedisError, disk.FullError) as error:
            if (trouble := storage_trouble(error, self.settings)) not in "".join(problems):
                problems.insert(0, trouble)
        except LogError as error:
            problems = problems or [str(error)]
        engine, solution, health = serving.engine, serving.published.solution, serving.published.health
        manifest, inspection, images = engine.bundle.manifest, solution.inspection, self._images(serving, notes)
        return Model(
            name=model.name,
            model_id=self.store.identity.model_id,
            version=solution.version,
            accepted_version=accepted,
            samples=int(solution.memory.seen.sum()),
            class_count=len(solution.labels),
            method=engine.config.method,
            mix=Mix(**solution.weights),
            device=str(engine.backbone.device),
            bundle={
                "id": manifest.id,
                "backbone": manifest.encoder.source,
                "image_size": engine.framing.size,
                "meta_epochs": manifest.prep.get("meta_epochs"),
            },
            bundles=[*self.registry.engines.bundles.names()],
            reads_text=engine.method.reads_text,
            coverage=solution.coverage(serving.predictor.config.target_precision),
            role=self.settings.role,
            learning=self._learning(serving),
            relearning=self._relearning(serving, notes),
            limits=Limits.model_validate(self.settings, from_attributes=True),
            audit=_audit(health),
            recent_accuracy=health.recent_accuracy,
            recent=_recent(health),
            inspection=inspection and Inspection.model_validate(vars(inspection)),
            defect_threshold=inspection.threshold if inspection else None,
            images=images,
            thumbnails=images.keep != "nothing",
            scope=scope,
            problems=problems,
            warnings=[
                *self._warnings(serving, images, Swept.of(notes)),
                *gaps,
                *(inspection.warnings if inspection else ()),
            ],
        )

    @threaded
    def classes(self, offset: int, limit: int) -> Classes:
        solution = self.serving.published.solution
        aliases: dict[int, list[str]] = {}
        for alias, id_ in solution.classes.aliases.items():
            aliases.setdefault(id_, []).append(alias)
        counts = (0 * solution.seen if each is None else each for each in solution.recalls())
        rows = list(
            zip(
                solution.labels,
                *(each.tolist() for each in (solution.class_ids, solution.seen, *counts)),
                solution.needs_photos(),
                solution.confusions(),
                strict=True,
            )
        )
        page = [
            ClassInfo(
                label=label,
                samples=seen,
                aliases=aliases.get(id_, []),
                recall=right / tested if tested else None,
                recall_samples=tested,
                needs_photos=needs_photos,
                confused_with=[Confusion(label=other, count=count) for other, count in confusions],
            )
            for label, id_, seen, tested, right, needs_photos, confusions in rows[offset : offset + limit]
        ]
        return Classes(
            classes=page, total=len(rows), next_offset=offset + limit if offset + limit < len(rows) else None
        )

    @threaded
    def drift(self) -> Drift:
        return self.model.traffic.drift(self.serving.published.solution)

    def _learning(self, serving: Serving) -> dict[str, Any]:
        """With the bundle and the size that the defaults have led to."""
        engine, config = serving.engine, serving.predictor.config
        names = (
            name for name, id_ in self.registry.engines.bundles.names().items() if id_ == engine.bundle.manifest.id
        )
        return config.model_dump() | {"bundle": config.bundle or next(names, None), "image_size": engine.framing.size}

    def _relearning(self, serving: Serving, notes: dict[str, str]) -> Relearning | None:
        """From when it is accepted until this process serves the switch."""
        published, asked = serving.published, int(notes.get("relearn_asked", 0))
        total = int(published.images.sum())
        if not published.relearning:
            report = self.log.report(asked) if asked > serving.version else None
            return Relearning(learning=report["details"]["learning"], done=0, total=total) if report else None
        since, done = json.loads(notes.get("relearned", "[0, 0]"))
        done = min(done, total) if since == published.relearning_since else 0
        return Relearning(learning=published.relearning.config.model_dump(), done=done, total=total)

    def _images(self, serving: Serving, notes: dict[str, str]) -> KeptImages:
        published, swept = serving.published, Swept.of(notes)
        count = max(int(published.images.sum()) - sum(swept.missing.values()), 0)
        return KeptImages(
            keep=notes.get("keep", self.store.identity.keep),
            count=count,
            bytes=max(published.image_bytes - swept.missing_bytes, 0),
            budget=swept.budget or None,
            lacking=max(int(published.solution.memory.seen.sum()) - count, 0),
        )

    def _gaps_of_today(self) -> list[str]:
        counts = Counter[str]()
        for gap in self.store.record.gaps(time.time() - 86_400, math.inf):
            counts[gap.reason] += gap.count
        texts = {"room": "went to make room; raise held_bytes", "unrecorded": "could not be kept"}
        return [
            f"the record lacks {counts[why]:,} recent predictions, which {texts[why]}" for why in texts if counts[why]
        ]

    def _warnings(self, serving: Serving, images: KeptImages, swept: Swept) -> list[str]:
        warnings, config = [*self.registry.warnings], serving.predictor.config
        for name, value in self.registry.asked.items() if self.model is self.registry.default else ():
            if (own := getattr(config, name)) != value:
                how = "settings" if name in LIVE else "relearn"
                warnings.append(
                    f"{name} is {own}, not the configured {value}: a model keeps its own; use `streamalign {how}`"
                )
        if config.keep == "rejects" and not config.good:
            warnings.append("keep is rejects, but only an inspection model rejects; use unsure or all")
        if config.good and config.image_size == "bundle":
            size = inspection_size(serving.engine.bundle.manifest)
            warnings.append(
                f"this model sees a square of {serving.engine.framing.size} pixels, and its older images do not say "
                f"how light, sharp or coloured a good frame is; `streamalign relearn --image-size {size}` adds that, "
                "and finds smaller defects, in the frame's own shape"
            )
        if swept.is_full:
            warnings.append(
                f"the image store is full ({swept.budget:,} bytes), so the largest classes' oldest images go, and "
                f"{images.lacking:,} samples cannot be relearned; raise archive_bytes, and teach their files again"
            )
        if count := serving.published.solution.waiting_names:
            warnings.append(f"{count} classes have only a name, which this bundle cannot read; teach them photos")
        if serving.published.gave_up:
            warnings.append(f"the last relearning was given up: {serving.published.gave_up}")
        return warnings


def _audit(health: Health) -> Audit | None:
    basis = {"labels": health.audited_labels, "time": health.audit_time, "samples_since": health.since_audit}
    figures = {"samples": health.audited, "worst_classes": health.worst_classes, **health.held_out_accuracy}
    return Audit.model_validate(basis | figures) if health.audited else None


def _recent(health: Health) -> Recent | None:
    if health.recent_accuracy is None:
        return None
    return Recent(samples=health.recent_samples, labels=list(health.recent_labels), time=health.recent_time)
