"""The routes that Label Studio calls, and the thread that follows its annotations."""

import contextlib
import logging
import queue
import threading
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from streamalign_cli import batches
from streamalign_cli.studio.api import Project
from streamalign_cli.studio.form import Form
from streamalign_cli.studio.mirror import Mirror
from streamalign_cli.teaching import good_classes
from streamalign_client import Client, ClientError, ReadError, ServerError

logger = logging.getLogger(__name__)
_RETRY_SECONDS, _CATCH_UP_SECONDS = 5, 600


class _Numbered(BaseModel):
    id: int


class _Tasks(BaseModel):
    tasks: list[_Numbered]


class _Event(BaseModel):
    action: str
    task: _Numbered | list[_Numbered] | None = None


def make_app(project: Project, client: Client, control: str | None) -> FastAPI:
    changes: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # a task's number, or None for any

    @contextlib.asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        changes.put(None)
        threading.Thread(target=_follow, args=(project, client, control, changes), daemon=True).start()
        yield

    app = FastAPI(lifespan=following, openapi_url=None)

    @app.exception_handler(ClientError)
    def refuse(_: Request, error: ClientError) -> JSONResponse:
        logger.warning("%s", error)
        return JSONResponse({"error": str(error)}, 502)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    @app.post("/setup")
    def setup() -> dict[str, str]:
        model = client.model()
        return {"model_version": f"{model.name} {model.version}"}

    @app.post("/predict")
    def predict(body: _Tasks) -> dict[str, Any]:
        model, form = client.model(), Form.parse(project.label_config(), control)
        good, numbers = good_classes(client, model), [task.id for task in body.tasks]
        tasks = project.tasks(numbers) if model.class_count else {}

        def predictions(number: int) -> list[dict[str, Any]]:
            try:
                if not (task := tasks.get(number)):
                    return []
                image = project.image(str(task["data"].get(form.field)))
                answer = client.predict([image], top_k=1, record=False).predictions[0]
            except (ReadError, ServerError) as error:
                logger.warning("Task %d gets no prediction: %s", number, error)
                return []
            results = list(form.results(answer, good))
            return [{"result": results, "score": answer.confidence, "model_version": f"{model.name} {model.version}"}]

        return {"results": list(batches.in_flight(predictions, numbers))}

    @app.post("/webhook", status_code=201)
    async def webhook(event: _Event) -> dict[str, str]:
        if event.action.startswith(("ANNOTATION", "TASKS_", "START_TRAINING")):
            changes.put(event.task.id if isinstance(event.task, _Numbered) else None)
        return {"status": "queued"}

    return app


def _follow(project: Project, client: Client, control: str | None, changes: "queue.SimpleQueue[int | None]") -> None:
    """Now and then, and after any failure, it looks at every task, which makes up for webhooks that were lost."""
    patience, said = _CATCH_UP_SECONDS, ""
    while True:
        try:
            numbers = {changes.get(timeout=patience)}
        except queue.Empty:
            numbers = {None}
        while not changes.empty():
            numbers.add(changes.get())
        try:
            with contextlib.closing(Mirror(project, client, control)) as mirror:
                if None in numbers or said:
                    mirror.update_all()
                else:
                    mirror.update(filter(None, numbers))
            patience, said = _CATCH_UP_SECONDS, ""
        except Exception as error:
            if repr(error) != said:
                logger.warning("Annotations wait, since %s", error, exc_info=not isinstance(error, ClientError))
            patience, said = _RETRY_SECONDS, repr(error)
