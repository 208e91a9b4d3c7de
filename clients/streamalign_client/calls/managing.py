"""Models: their status, their settings, and making and deleting them."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from streamalign_client.answers import (
    Comparison,
    Drift,
    Model,
    ModelInfo,
    RelearnPlan,
    Update,
)
from streamalign_client.calls.base import Base, ChangeOptions
from streamalign_client.calls.values import model_path, without_none


class Managing(Base):
    async def model(self) -> Model:
        return Model.model_validate(await self._get("/model"))

    async def drift(self) -> Drift:
        return Drift.model_validate(await self._get("/drift"))

    async def models(self) -> list[ModelInfo]:
        """Every model of the server, whichever this client talks to."""
        return [
            ModelInfo.model_validate(each) for each in (await self._transport.send("GET", "/models")).json()["models"]
        ]

    async def create_model(self, name: str, learning: Mapping[str, Any] | None = None) -> ModelInfo:
        """`learning` is the `[learning]` table."""
        body, headers = {"name": name, "learning": dict(learning or {})}, {"Idempotency-Key": uuid.uuid4().hex}
        return ModelInfo.model_validate(
            (await self._transport.send("POST", "/models", json=body, headers=headers)).json()
        )

    async def delete_model(self, name: str) -> None:
        """With all that it learned, and its snapshots."""
        await self._transport.send("DELETE", model_path(name))

    async def change_settings(
        self,
        *,
        class_prior: str | None = None,
        unknown_rate: float | None = None,
        target_precision: float | None = None,
        false_reject_rate: float | None = None,
        keep: str | None = None,
        min_defect_area: float | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        settings = {"class_prior": class_prior, "unknown_rate": unknown_rate, "false_reject_rate": false_reject_rate}
        settings |= {"target_precision": target_precision, "min_defect_area": min_defect_area}
        return await self._change("PATCH", "/settings", options, json=without_none(settings | {"keep": keep}))

    async def relearn(
        self, learning: Mapping[str, Any], *, allow_gaps: bool = False, **options: Unpack[ChangeOptions]
    ) -> Update:
        """Start to learn the kept images again under these settings. `model().relearning` has the progress."""
        body = {"learning": dict(learning), "allow_gaps": allow_gaps}
        return await self._change("POST", "/relearn", options, json=body)

    async def plan_relearn(self, learning: Mapping[str, Any]) -> RelearnPlan:
        """What `relearn` would lead to, and which classes lack images."""
        response = await self._send("POST", "/relearn/plan", json={"learning": dict(learning)})
        return RelearnPlan.model_validate_json(response.content)

    async def cancel_relearn(self, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("DELETE", "/relearn", options)

    async def compare(
        self, bundles: Sequence[str] | None = None, image_sizes: Sequence[int] | None = None, images: int | None = None
    ) -> Comparison:
        """Start to try bundles and sizes on the kept images. `comparison` has the progress, and then the result."""
        body = without_none({"bundles": bundles, "image_sizes": image_sizes, "images": images})
        return Comparison.model_validate_json((await self._send("POST", "/compare", json=body)).content)

    async def comparison(self) -> Comparison:
        return Comparison.model_validate(await self._get("/compare"))

    async def stop_comparing(self) -> None:
        await self._send("DELETE", "/compare")
