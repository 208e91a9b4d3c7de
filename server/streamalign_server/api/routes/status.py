"""What the model and the service are like right now."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from streamalign_server.api.access import Reader, api_of
from streamalign_server.schemas.classes import Classes
from streamalign_server.schemas.status import Drift, Model

router = APIRouter(tags=["status"])


@router.get("/healthz")
async def healthz(request: Request) -> dict[str, str]:
    """The process is alive, and its device has not failed for good."""
    await api_of(request).model(None).check_alive()
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Warmed up and able to predict, with or without Redis."""
    await api_of(request).model(None).check_ready()
    return {"status": "ready"}


@router.get("/model", name="model")
async def describe(model: Reader, request: Request) -> Model:
    return await model.describe(request.state.granted.name.lower())


@router.get("/classes")
async def classes(
    model: Reader, offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Classes:
    """In the order of their first sample."""
    return await model.classes(offset, limit)


@router.get("/drift")
async def drift(model: Reader) -> Drift:
    """This process's latest predictions against what was learned."""
    return await model.drift()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(server: Reader, request: Request) -> Response:
    await api_of(request).tell_metrics()
    return Response(await server.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
