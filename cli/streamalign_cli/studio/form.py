"""A project's labeling config, and a prediction in its terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from streamalign_client import ClientError, Prediction

_DRAWING = ("RectangleLabels", "PolygonLabels", "EllipseLabels", "BrushLabels", "Rectangle", "Polygon")


@dataclass(frozen=True)
class Form:
    image: ElementTree.Element
    whole: ElementTree.Element | None  # the control that labels the whole image
    boxes: ElementTree.Element | None
    has_outlines: bool

    @classmethod
    def parse(cls, config: str, control: str | None) -> "Form":
        tags = list(ElementTree.fromstring(config).iter())
        images = [tag for tag in tags if tag.tag == "Image" and tag.get("value", "").startswith("$")]
        if len(images) != 1:
            raise ClientError(f"the project's labeling config has {len(images)} Image tags; it needs one")
        choices = [tag for tag in tags if tag.tag in ("Choices", "Taxonomy") and tag.get("perRegion") != "true"]
        wholes = [tag for tag in choices if control in (None, tag.get("name"))]
        if len(wholes) > 1 or (control and not wholes):
            raise ClientError(f"pass --control one of {[tag.get('name') for tag in choices]}")
        has_outlines = any(tag.tag in _DRAWING for tag in tags)
        if not wholes and not has_outlines:
            raise ClientError("the project's labeling config needs Choices, a Taxonomy or RectangleLabels")
        boxes = next((tag for tag in tags if tag.tag == "RectangleLabels"), None)
        return cls(images[0], next(iter(wholes), None), boxes, has_outlines)

    @property
    def field(self) -> str:
        """Of a task's data, which has its image."""
        return self.image.attrib["value"].removeprefix("$")

    @property
    def control(self) -> str | None:
        return None if self.whole is None else self.whole.get("name")

    def results(self, answer: Prediction, good: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Only labels that the form offers, since Label Studio can show no others."""
        if self.whole is not None:
            offered = _labels(self.whole)
            label = _offered(answer.label, offered, good, answer.verdict == "reject")
            if label and self.whole.tag == "Taxonomy":
                yield self._result(self.whole, {"taxonomy": [label.split(" > ")]})
            elif label:
                yield self._result(self.whole, {"choices": [label]})
        for region in answer.regions or () if self.boxes is not None else ():
            assert self.boxes is not None
            if label := _offered(region.label or answer.label, _labels(self.boxes), good, True):
                left, top, right, bottom = (100 * edge for edge in region.box)
                place = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
                yield self._result(self.boxes, place | {"rectanglelabels": [label]})

    def _result(self, control: ElementTree.Element, value: dict[str, Any]) -> dict[str, Any]:
        names = {"from_name": control.get("name"), "to_name": self.image.get("name")}
        return {**names, "type": control.tag.lower(), "value": value}


def _labels(tag: ElementTree.Element, above: tuple[str, ...] = ()) -> list[str]:
    """As annotations spell them, with their parents."""
    found = []
    for child in tag:
        path = (*above, child.get("alias") or child.get("value", "")) if child.tag in ("Choice", "Label") else above
        found += [*([" > ".join(path)] if path != above else []), *_labels(child, path)]
    return found


def _offered(label: str, offered: list[str], good: Sequence[str], is_defect: bool) -> str | None:
    """A defect of no taught kind gets the first kind of the form, for the annotator to correct."""
    kinds = [each for each in offered if not is_defect or each.casefold() not in map(str.casefold, good)]
    return label if label in kinds else next(iter(kinds), None) if is_defect else None
