"""The console: static files that talk to the same API as any client."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_FILES = StaticFiles(directory=Path(__file__).parents[2] / "console")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


@router.get("/console/{path:path}")
async def part(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response


@router.get("/")
async def page(request: Request) -> Response:
    return await part(request, "index.html")


@router.get("/console.js")
async def script(request: Request) -> Response:
    return await part(request, "console.js")


@router.get("/console.css")
async def style(request: Request) -> Response:
    return await part(request, "console.css")
