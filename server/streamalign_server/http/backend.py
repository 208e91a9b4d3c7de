"""Answers the front's calls, from this process or from a worker."""

import contextlib
from collections.abc import Sequence

import redis
import torch
from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import Message

from streamalign.errors import NoClassesError
from streamalign.images import Pixels
from streamalign.model.predictor import Prediction
from streamalign_server.decoding import Decoding
from streamalign_server.front.calls import Asking, Json, Lesson, Reply, Served
from streamalign_server.front.problems import ProblemError
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import find
from streamalign_server.http.app import create_app
from streamalign_server.http.routes.status import serving
from streamalign_server.http.submission import Submission
from streamalign_server.http.teaching import check_classes, entry
from streamalign_server.schemas import Update
from streamalign_server.service import Service
from streamalign_server.store.log import Ticket, queue_full


class Models:
    """front/calls.py says what each method does."""

    def __init__(self, service: Service) -> None:
        self._service, self._registry, self._app = service, service.registry, create_app(service)

    async def decoding(self, name: str | None, min_version: int | None = None) -> Decoding:
        model = await find(self._registry, name)
        if min_version is not None and not await model.current.wait_for(
            min_version, seconds := model.settings.wait_seconds
        ):
            status = 409 if min_version and not model.current.is_closing else 503
            raise ProblemError(
                status,
                "version_not_reached",
                f"version {min_version} was not reached in {seconds:g} s; check GET /model",
            )
        return model.decoding

    async def predict(
        self, name: str | None, how: Decoding, pixels: Pixels, names: Sequence[str], asking: Asking
    ) -> Json | None:
        model = await find(self._registry, name)
        if how != model.decoding or not model.current.serving:
            return None
        current = serving(model)
        if not current.published.solution.labels:
            raise NoClassesError("the model has no classes yet; send labeled images to /learn first")
        answers, best = await self._service.batcher.predict(pixels, current.predictor, asking.top_k)
        if asking.record:
            model.traffic.note(answers, best["features"])
        if asking.explain:
            answers = await run_in_threadpool(current.predictor.explained, answers, best)
        predictions = [_as_json(each, asking.top_k, bool(model.engine.config.good)) for each in answers]
        result: Json = {"version": current.version, "predictions": predictions}
        if asking.keep:
            ids: Sequence[str | None] = [None] * len(answers)
            try:
                ids = await run_in_threadpool(model.held.hold, torch.from_numpy(pixels), best["features"], names)
            except redis.RedisError as error:
                result["warnings"] = [f"the images could not be held: {error}"]
            result["predictions"] = [each | {"id": id_} for each, id_ in zip(predictions, ids, strict=True)]
        return result

    async def check(self, name: str | None, lesson: Lesson) -> tuple[int, Json] | None:
        model = await find(self._registry, name)
        submit, ticket = _submission(model, lesson)
        if repeat := await submit.repeat(ticket):
            return _answer(submit, repeat)
        check_classes(model, lesson.labels)
        queued, limit = (await run_in_threadpool(model.log.position)).queued_bytes, model.settings.max_queued_bytes
        if queued and queued + 3 * model.decoding.size**2 * len(lesson.labels) > limit:  # the append would refuse it
            raise queue_full(limit)
        return None

    async def learn(self, name: str | None, how: Decoding, lesson: Lesson, pixels: Pixels) -> tuple[int, Json]:
        model = await find(self._registry, name)
        if how != model.decoding:
            raise ProblemError(503, "model_replaced", "the model was deleted and made anew meanwhile; send this again")
        submit, ticket = _submission(model, lesson)
        batch = entry(torch.from_numpy(pixels), lesson.labels, lesson.sample_ids, lesson.names, model.settings)
        update = await submit(batch, ticket, check_classes(model, lesson.labels))
        self._service.metrics.batch_size.labels("learn").observe(len(pixels))
        return _answer(submit, update)

    async def route(self, scope: Json, body: bytes) -> Reply:
        sent: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            sent.append(message)

        # Under version 2.4 no response waits to hear of a disconnect.
        scope = scope | {"asgi": {"version": "3.0", "spec_version": "2.4"}}
        with contextlib.suppress(Exception):  # it is logged and answered before it gets here
            await self._app(scope, receive, send)
        content, template = b"".join(each["body"] for each in sent[1:]), getattr(scope.get("route"), "path", "other")
        return Reply(sent[0]["status"], sent[0]["headers"], content, template)

    async def note(self, requests: Sequence[Served]) -> None:
        for each in requests:
            self._service.metrics.note_request(*each)


def _submission(model: Hosted, lesson: Lesson) -> tuple[Submission, Ticket | None]:
    submit = Submission(model, Response(status_code=202), lesson.wait, lesson.key)
    return submit, submit.ticket("learn", lesson.labels, lesson.sample_ids, lesson.files)


def _answer(submit: Submission, update: Update) -> tuple[int, Json]:
    return submit.response.status_code, update.model_dump(exclude_unset=True)


def _as_json(prediction: Prediction, top_k: int, inspects: bool) -> Json:
    fields = {name: value for name, value in vars(prediction).items() if value is not None}
    fields["top"] = [vars(each) for each in prediction.top[:top_k]]
    if prediction.examples is not None:
        fields["examples"] = [vars(each) for each in prediction.examples]
    return {"verdict": None, "defect_score": None} | fields if inspects else fields
