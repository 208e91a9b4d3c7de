"""Assembles the FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI

from streamalign_server.http import problems
from streamalign_server.http.gate import Gate
from streamalign_server.http.routes import console, corrections, learn, predict, status
from streamalign_server.schemas import Problem
from streamalign_server.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="StreamAlign",
        summary="An image classifier that keeps learning in production",
        version=version("streamalign"),
        redoc_url=None,
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    app.state.service = service
    for module in (learn, predict, corrections, status, console):
        app.include_router(module.router)
    problems.install(app, service.settings)
    app.add_middleware(Gate, service=service)
    return app
