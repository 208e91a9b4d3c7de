"""What is scored: a live model, a snapshot or an export, behind one way of asking."""

import functools
import logging
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from streamalign_cli import batches, terminal
from streamalign_client import Client, ClientError, Item, Prediction, Predictions, ReadError, ServerError
from streamalign_data import Part

logger = logging.getLogger(__name__)
_LOCAL_LIMITS = {"max_body_bytes": 768 << 20, "max_images": 256}

Answers = Iterator[tuple[batches.Loaded, Prediction]]


@dataclass(frozen=True)
class Outcome:
    item: Item
    truth: str  # as the model calls that class
    answer: Prediction
    is_good: bool
    located: tuple[list[bool], int] | None  # the defects that have a region, and the false regions, where that is known

    @property
    def taken_for(self) -> str:
        return self.answer.label

    @property
    def is_right(self) -> bool:
        return self.taken_for == self.truth

    @property
    def is_surely_right(self) -> bool:
        """Its sure label is the truth, or a parent of it."""
        return f"{self.truth} > ".startswith(f"{self.answer.sure_label} > ")

    @property
    def has_wrong_verdict(self) -> bool:
        return self.answer.verdict == ("reject" if self.is_good else "pass")


@dataclass(frozen=True)
class Subject:
    title: str
    versions: set[int]  # several, if a live model changes while it is scored
    classes: dict[str, str]  # each label and alias, with the label of its class
    good: list[str]
    threshold: float | None
    learning: dict[str, Any]
    ask: Callable[[Iterable[Item], batches.Skip, bool], Answers]  # the last argument is `explain`
    knows: Callable[[list[str]], list[bool]]  # whether it was taught each sample id

    @property
    def good_names(self) -> list[str]:
        return [*self.good, *(name for name, label in self.classes.items() if label in self.good)]

    def check(self, part: Part) -> None:
        if not self.classes:
            raise ClientError(f"{self.title} has no classes yet; teach it first")
        if not self.good and not self.classes.keys() & part.classes.keys():
            raise ReadError(
                f"{self.title} knows none of the labels {terminal.some([*map(repr, part.classes)])}; "
                f"it has {terminal.some([*map(repr, self.classes)])}"
            )

    def take(self, items: Sequence[Item], bars: terminal.Bars) -> list[Outcome]:
        advance, outcomes = bars.counter(f"Scoring {terminal.plain(self.title)}", len(items)), []

        def skip(item: Item, reason: str) -> None:
            batches.warn_skipped(item, reason)
            advance(1)

        for image, answer in self.ask(items, skip, False):
            truth = self.classes.get(label := _spelled(image.item.label), label)
            is_good = truth in self.good or truth.casefold() in map(str.casefold, self.good)
            outcomes.append(Outcome(image.item, truth, answer, is_good, _located(image, answer, is_good)))
            advance(1)
        if not outcomes:
            raise ReadError(f"none of the {len(items)} images could be read")
        return outcomes


def _located(image: batches.Loaded, answer: Prediction, is_good: bool) -> tuple[list[bool], int] | None:
    if answer.regions is None or not (is_good or image.marks):
        return None
    from streamalign.marks import check_marks, located, marks_in

    return located(marks_in(check_marks([image.marks], 1)[0]), [each.box for each in answer.regions])


def untaught(part: Part, subjects: Sequence[Subject]) -> list[Item]:
    """The images that none of the models has learned. Any that cannot be read stay, to be named when scored."""
    taught: set[Item] = set()
    for batch in batches.group(batches.load(part, _LOCAL_LIMITS, lambda *_: None), 256, _LOCAL_LIMITS):
        asked = [(image.item, id_) for image in batch for id_ in (image.digest, image.item.sample_id) if id_]
        for subject in subjects:
            known = subject.knows([id_ for _, id_ in asked])
            taught |= {item for (item, _), is_known in zip(asked, known, strict=True) if is_known}
    if not (items := [item for item in part if item not in taught]):
        raise ReadError(f"the model was taught all {len(part)} images; score others, or pass --keep-taught")
    return items


def live(client: Client) -> Subject:
    facts = client.model()
    classes = {name: each.label for each in client.classes() for name in (each.label, *each.aliases)}
    versions, warn_once = {facts.version}, functools.cache(logger.warning)

    def ask(items: Iterable[Item], skip: batches.Skip, explain: bool) -> Answers:
        def send(batch: batches.Batch) -> Predictions:
            contents, names = [each.content for each in batch], [each.item.name for each in batch]
            crops = [each.crop for each in batch]
            return client.predict(contents, top_k=1, explain=explain, record=False, names=names, crops=crops)

        for batch, answer in batches.answered(items, send, facts.limits, skip):
            versions.add(answer.version)
            for warning in answer.warnings:
                logger.warning("In the batch from %s: %s", terminal.plain(batch[0].item.location), warning)
            yield from zip(batch, answer.predictions, strict=True)

    def knows(ids: list[str]) -> list[bool]:
        try:
            return [each.taught for each in client.standing(ids, [next(iter(classes))] * len(ids))]
        except ServerError as error:
            if error.status != 403:
                raise
            warn_once("This key may not ask which images were taught, so any such are scored too")
            return [False] * len(ids)

    good = facts.inspection["good"] if facts.inspection else []
    title = f"model {facts.name}"
    return Subject(title, versions, classes, good, facts.defect_threshold, facts.learning, ask, knows)


def of_snapshot(client: Client, name: str, device: str) -> Subject:
    """It is fetched and run here, so the live model stays as it is."""
    with tempfile.TemporaryDirectory(prefix="streamalign-") as folder:
        client.export(name, path := Path(folder, "export"))
        return of_export(path, device, f"snapshot {name}")


def of_export(path: Path, device: str, title: str | None = None) -> Subject:
    import torch

    from streamalign import InputError
    from streamalign.encoder.hardware import pick_device, tune_process
    from streamalign.export import Export
    from streamalign.images import Decoded, read_image
    from streamalign.model.engine import Engine

    tune_process()
    export = Export.read(path)
    engine = Engine(export.bundle, export.config, pick_device(device))
    predictor = engine.predictor(engine.solve(engine.adopt(export.state)))
    solution, config = predictor.solution, predictor.config

    def decode(image: batches.Loaded) -> Decoded | InputError:
        try:
            return read_image(image.content, engine.framing, crop=image.crop)
        except InputError as error:
            return error

    def ask(items: Iterable[Item], skip: batches.Skip, explain: bool) -> Answers:
        for batch in batches.group(batches.load(items, _LOCAL_LIMITS, skip), 32, _LOCAL_LIMITS):
            readable = []
            for image, decoded in zip(batch, batches.in_flight(decode, batch), strict=True):
                if isinstance(decoded, InputError):
                    skip(image.item, f"it {decoded}")
                else:
                    readable.append((image, decoded))
            for image, decoded in [each for each in readable if each[1].warning][:1]:
                logger.warning("%s %s", terminal.plain(image.item.location), decoded.warning)
            if readable:
                pixels = [torch.from_numpy(decoded.pixels) for _, decoded in readable]
                answers = predictor.predict(engine.encode(pixels), 1, explain)
                for (image, _), answer in zip(readable, answers, strict=True):
                    yield image, Prediction.model_validate(asdict(answer))

    def knows(sample_ids: list[str]) -> list[bool]:
        return [each is not None for each in export.state.resolve(sample_ids)]

    ids, known = solution.classes.ids, set(solution.labels)
    classes = {name: label for name, id_ in ids.items() if (label := solution.classes.label(id_)) in known}
    good = list(solution.inspection.good) if solution.inspection else []
    threshold = solution.inspection.threshold if solution.inspection else None
    return Subject(
        title or f"export {path}", {solution.version}, classes, good, threshold, config.model_dump(), ask, knows
    )


def _spelled(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())
