"""What the model and the service are like right now."""

from typing import Annotated

import redis
from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamalign_server.board import Serving
from streamalign_server.errors import LogError
from streamalign_server.http import schemas
from streamalign_server.http.access import Anyone, Reader
from streamalign_server.http.problems import ProblemError, redis_trouble
from streamalign_server.service import Service

router = APIRouter(tags=["status"])


def serving(service: Service) -> Serving:
    if current := service.board.serving:
        return current
    waiting = (
        "no learner has published a snapshot yet" if service.settings.role == "api" else "the log is being replayed"
    )
    raise ProblemError(503, "not_ready", next(iter(service.board.problems.values()), waiting))


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(service: Anyone) -> dict[str, str]:
    """Warmed up and able to predict, with or without Redis."""
    serving(service)
    return {"status": "ready"}


@router.get("/model")
def model(service: Reader) -> schemas.Model:
    published, engine = serving(service).published, service.model.engine
    snapshot, health, manifest = published.snapshot, published.health, engine.bundle.manifest
    accepted, problems = None, list(service.board.problems.values())
    try:
        position = service.log.position()
        accepted, problems = position.head, problems or [text for text in (position.fault, position.trouble) if text]
    except redis.RedisError as error:
        problems.insert(0, redis_trouble(error, service.settings))
    except LogError as error:
        problems = problems or [str(error)]
    audit = (
        schemas.Audit(samples=health.audited, worst_classes=health.worst_classes, **health.held_out_accuracy)
        if health.audited
        else None
    )
    return schemas.Model(
        model_id=service.model.identity.model_id,
        version=snapshot.version,
        accepted_version=accepted,
        samples=int(snapshot.memory.seen.sum()),
        class_count=len(snapshot.labels),
        method=engine.config.method,
        mix=schemas.Mix(**vars(snapshot.weights)),
        device=str(engine.backbone.device),
        bundle={
            "id": manifest.id,
            "backbone": manifest.encoder.source,
            "image_size": manifest.encoder.image_size,
            "meta_epochs": manifest.prep.get("meta_epochs"),
        },
        role=service.settings.role,
        learning=engine.config.model_dump(),
        limits=schemas.Limits.model_validate(service.settings, from_attributes=True),
        audit=audit,
        recent_accuracy=health.recent_accuracy,
        problems=problems,
        warnings=service.model.warnings,
    )


@router.get("/classes")
def classes(
    service: Reader, offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> schemas.Classes:
    """In the order of their first sample."""
    snapshot = serving(service).published.snapshot
    aliases: dict[int, list[str]] = {}
    for alias, id_ in snapshot.classes.aliases.items():
        aliases.setdefault(id_, []).append(alias)
    rows = list(zip(snapshot.memory.class_ids.tolist(), snapshot.labels, snapshot.memory.seen.tolist(), strict=True))
    page = [
        schemas.ClassInfo(label=label, samples=seen, aliases=aliases.get(id_, []))
        for id_, label, seen in rows[offset : offset + limit]
    ]
    return schemas.Classes(
        classes=page, total=len(rows), next_offset=offset + limit if offset + limit < len(rows) else None
    )


@router.get("/drift")
def drift(service: Reader) -> schemas.Drift:
    """This process's latest predictions against what was learned."""
    return service.traffic.drift(serving(service).published.snapshot)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: Reader) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
