"""From pixels to answers."""

import torch

from streamalign.config import Keep
from streamalign.errors import NoClassesError
from streamalign.images import Framing
from streamalign.model.predictor import Prediction
from streamalign_server.messages import Images, Json, PredictOptions, ToKeep
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.models.notes import is_unsure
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

    async def predict(self, images: Images, options: PredictOptions) -> tuple[Json, list[ToKeep]] | None:
        """With what is to be kept of it. None if the model sees its files in another way now."""
        if not (serving := self.model.current.serving) or images.framing != serving.engine.framing:
            return None
        if not serving.published.solution.labels:
            raise NoClassesError("the model has no classes yet; send labeled images to /learn first")
        traffic, predictor = self.model.traffic, serving.predictor
        pieces = await self.service.batcher.predict(images.pixels, predictor, options.top_k)
        answers, features = [each for part, _ in pieces for each in part], torch.cat([b["features"] for _, b in pieces])
        if options.record and serving.engine is self.model.engine:
            traffic.note(answers, features)
        if any(extras := (options.explain, options.examples, options.features)):
            answers = [
                each for part, best in pieces for each in await threaded(predictor.explained)(part, best, *extras)
            ]
        predictions = [_as_json(each, options.top_k, bool(serving.engine.config.good)) for each in answers]
        keep = predictor.config.keep if options.record else "asked"
        if keep != "asked":
            self.model.notes.count(predictions)
        colours = torch.cat([best["colours"] for _, best in pieces])
        kept = [
            ToKeep(
                row,
                serving.version,
                each,
                self._tag(serving) + torch.cat([features[row], colours[row]]).numpy().tobytes(),
                "set" if is_set else "asked",
            )
            for row, each in enumerate(predictions)
            if (is_set := _is_kept(each, keep)) or options.keep
        ]
        return {"version": serving.version, "predictions": predictions}, kept


def _is_kept(answer: Json, keep: Keep) -> bool:
    if keep == "rejects":
        return answer.get("verdict") == "reject"
    return keep == "all" or (keep == "unsure" and is_unsure(answer))


def _as_json(prediction: Prediction, top_k: int, inspects: bool) -> Json:
    fields = {name: value for name, value in vars(prediction).items() if value is not None}
    fields["top"] = [vars(each) for each in prediction.top[:top_k]]
    if prediction.examples is not None:
        fields["examples"] = [vars(each) for each in prediction.examples]
    if prediction.regions:
        fields["regions"] = [vars(each) for each in prediction.regions]
    return (
        {"verdict": None, "defect_score": None, "regions": None} | fields if inspects else {"sure_label": None} | fields
    )
