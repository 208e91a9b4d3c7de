"""The console: three static files that talk to the same API as any client."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[2] / "console"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def page() -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


@router.get("/console.js")
async def script() -> FileResponse:
    return FileResponse(_FOLDER / "console.js", headers=_HEADERS, media_type="text/javascript")


@router.get("/console.css")
async def style() -> FileResponse:
    return FileResponse(_FOLDER / "console.css", headers=_HEADERS)
