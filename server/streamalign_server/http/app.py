"""Assembles the FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from streamalign_server.http import problems
from streamalign_server.http.gate import Gate
from streamalign_server.http.routes import (
    console,
    corrections,
    docs,
    learn,
    models,
    predict,
    review,
    samples,
    status,
    updates,
)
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
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    app.state.service = service
    for module in (predict, learn, review, updates, samples, corrections, models, status, console, docs):
        app.include_router(module.router)
    problems.install(app, service.settings)
    app.add_middleware(Gate, service=service)
    if origins := service.settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["Retry-After"]
        )
    return app
