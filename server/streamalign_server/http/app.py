"""Assembles the FastAPI application behind the front."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from streamalign_server.front import problems
from streamalign_server.front import routes as front
from streamalign_server.http.routes import console, corrections, docs, models, review, samples, status, updates
from streamalign_server.schemas import Problem
from streamalign_server.service import Service


def create_app(service: Service) -> FastAPI:
    prefix = service.settings.root_path
    app = FastAPI(
        title="StreamAlign",
        summary="An image classifier that keeps learning in production",
        version=version("streamalign"),
        docs_url=None,
        redoc_url=None,
        servers=[
            {"url": prefix or "/", "description": "The default model"},
            {"url": prefix + "/models/{model}", "variables": {"model": {"default": service.settings.name}}},
        ],
        dependencies=[
            Depends(HTTPBearer(auto_error=False))
        ],  # only for the OpenAPI document, as are the front's routes
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    app.state.service = service
    for module in (front, review, updates, samples, corrections, models, status, console, docs):
        app.include_router(module.router)
    problems.install(app, service.settings)
    return app
