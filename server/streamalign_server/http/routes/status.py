"""What the model and the service are like right now."""

from typing import Annotated

import redis
from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamalign.config import LIVE
from streamalign_server import schemas
from streamalign_server.errors import LogError
from streamalign_server.front.problems import ProblemError, redis_trouble
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import Reader, service_of
from streamalign_server.serving.current import Serving

router = APIRouter(tags=["status"])


def serving(model: Hosted) -> Serving:
    if current := model.current.serving:
        return current
    waiting = "no learner has published the model yet" if model.settings.role == "api" else "the log is being replayed"
    raise ProblemError(503, "not_ready", model.problem or waiting)


@router.get("/healthz")
async def healthz(request: Request) -> dict[str, str]:
    """The process is alive, and its device has not failed for good."""
    if unfit := service_of(request).registry.unfit:
        raise ProblemError(503, "unfit", f"{unfit}; restart this process")
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Warmed up and able to predict, with or without Redis."""
    serving(service_of(request).registry.default)
    if not service_of(request).loop.caught_up:
        raise ProblemError(503, "not_ready", "the logs are being replayed")
    return {"status": "ready"}


@router.get("/model", name="model")
def describe(model: Reader, request: Request) -> schemas.Model:
    published, engine = serving(model).published, model.engine
    solution, health, manifest = published.solution, published.health, engine.bundle.manifest
    accepted, problems = None, [model.problem] if model.problem else []
    thumbnails = model.store.identity.thumbnails
    try:
        position = model.log.position()
        thumbnails = thumbnails if position.thumbnails is None else position.thumbnails
        accepted, problems = position.head, problems or [text for text in [position.trouble or position.fault] if text]
    except redis.RedisError as error:
        problems.insert(0, redis_trouble(error, model.settings))
    except LogError as error:
        problems = problems or [str(error)]
    audit, recent, inspection = None, None, solution.inspection
    if health.audited:
        basis = {"labels": health.audited_labels, "time": health.audit_time, "samples_since": health.since_audit}
        figures = {"samples": health.audited, "worst_classes": health.worst_classes, **health.held_out_accuracy}
        audit = schemas.Audit.model_validate(basis | figures)
    if health.recent_accuracy is not None:
        recent = schemas.Recent(
            samples=health.recent_samples, labels=list(health.recent_labels), time=health.recent_time
        )
    registry, learning = service_of(request).registry, engine.config.changed(solution.settings).model_dump()
    overruled = [
        f"{name} is {learning[name]}, not the configured {value}: a model keeps its own; use `streamalign settings`"
        for name, value in registry.asked.items()
        if model is registry.default and name in LIVE and learning[name] != value
    ]
    return schemas.Model(
        name=model.name,
        model_id=model.store.identity.model_id,
        version=solution.version,
        accepted_version=accepted,
        samples=int(solution.memory.seen.sum()),
        class_count=len(solution.labels),
        method=engine.config.method,
        mix=schemas.Mix(**solution.weights),
        device=str(engine.backbone.device),
        bundle={
            "id": manifest.id,
            "backbone": manifest.encoder.source,
            "image_size": manifest.encoder.image_size,
            "meta_epochs": manifest.prep.get("meta_epochs"),
        },
        role=model.settings.role,
        learning=learning,
        limits=schemas.Limits.model_validate(model.settings, from_attributes=True),
        audit=audit,
        recent_accuracy=health.recent_accuracy,
        recent=recent,
        inspection=inspection and schemas.Inspection.model_validate(vars(inspection) | {"good": engine.config.good}),
        defect_threshold=inspection.threshold if inspection else None,
        thumbnails=thumbnails,
        scope=request.state.granted.name.lower(),
        problems=problems,
        warnings=[*registry.warnings, *overruled, *(inspection.warnings if inspection else ())],
    )


@router.get("/classes")
def classes(
    model: Reader, offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> schemas.Classes:
    """In the order of their first sample."""
    solution = serving(model).published.solution
    aliases: dict[int, list[str]] = {}
    for alias, id_ in solution.classes.aliases.items():
        aliases.setdefault(id_, []).append(alias)
    memory = solution.memory
    counts = (0 * memory.seen if each is None else each for each in solution.recalls())
    rows = list(
        zip(solution.labels, *(each.tolist() for each in (memory.class_ids, memory.seen, *counts)), strict=True)
    )
    page = [
        schemas.ClassInfo(
            label=label,
            samples=seen,
            aliases=aliases.get(id_, []),
            recall=right / tested if tested else None,
            recall_samples=tested,
        )
        for label, id_, seen, tested, right in rows[offset : offset + limit]
    ]
    return schemas.Classes(
        classes=page, total=len(rows), next_offset=offset + limit if offset + limit < len(rows) else None
    )


@router.get("/drift")
def drift(model: Reader) -> schemas.Drift:
    """This process's latest predictions against what was learned."""
    return model.traffic.drift(serving(model).published.solution)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(_: Reader, request: Request) -> Response:
    return Response(generate_latest(service_of(request).metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
