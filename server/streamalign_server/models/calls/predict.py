"""From pixels to answers."""

from collections.abc import Sequence

import redis
import torch

from streamalign.errors import NoClassesError
from streamalign.images import Framing
from streamalign.model.predictor import Prediction
from streamalign_server.messages import Images, Json, PredictOptions
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.problems import ProblemError


class Predicting(Base):
    async def framing(self, min_version: int | None = None) -> Framing:
        """How the model sees a file; with `min_version`, once that version is served."""
        current, seconds = self.model.current, self.settings.wait_seconds
        if min_version is not None and not await current.wait_for(min_version, seconds):
            status = 409 if min_version and not current.is_closing else 503
            detail = f"version {min_version} was not reached in {seconds:g} s; check GET /model"
            raise ProblemError(status, "version_not_reached", detail)
        return self.model.engine.framing

    async def predict(self, images: Images, options: PredictOptions) -> Json | None:
        """None if the model sees its files in another way now."""
        if not (serving := self.model.current.serving) or images.framing != serving.engine.framing:
            return None
        if not serving.published.solution.labels:
            raise NoClassesError("the model has no classes yet; send labeled images to /learn first")
        traffic, predictor = self.model.traffic, serving.predictor
        pieces = await self.service.batcher.predict(images.pixels, predictor, options.top_k)
        answers, features = [each for part, _ in pieces for each in part], torch.cat([b["features"] for _, b in pieces])
        if options.record and serving.engine is self.model.engine:
            traffic.note(answers, features)
        if options.explain:
            answers = [each for piece in pieces for each in await threaded(predictor.explained)(*piece)]
        predictions = [_as_json(each, options.top_k, bool(serving.engine.config.good)) for each in answers]
        result: Json = {"version": serving.version, "predictions": predictions}
        if options.keep:
            ids: Sequence[str | None] = [None] * len(answers)
            setup = (serving.published.setup or self.store.identity.first).fingerprint
            try:
                ids = await threaded(self.store.held.hold)(images.files, images.names, features, setup)
            except (redis.RedisError, OSError) as error:
                result["warnings"] = [f"the images could not be held: {error}"]
            result["predictions"] = [each | {"id": id_} for each, id_ in zip(predictions, ids, strict=True)]
        return result


def _as_json(prediction: Prediction, top_k: int, inspects: bool) -> Json:
    fields = {name: value for name, value in vars(prediction).items() if value is not None}
    fields["top"] = [vars(each) for each in prediction.top[:top_k]]
    if prediction.examples is not None:
        fields["examples"] = [vars(each) for each in prediction.examples]
    return {"verdict": None, "defect_score": None} | fields if inspects else fields
