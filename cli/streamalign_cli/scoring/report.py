"""One HTML file that needs nothing else: no script, no font and no link to a picture."""

import base64
import io
import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from streamalign.errors import InputError
from streamalign_cli import batches, pictures, terminal
from streamalign_cli.scoring import figures, text
from streamalign_cli.scoring.subjects import Outcome, Subject
from streamalign_client import Item, Prediction

logger = logging.getLogger(__name__)
_PICTURES, _PICTURE_SIDE, _MATRIX_CLASSES, _CONFUSIONS = 24, 320, 16, 30


def write(path: Path, result: dict[str, Any], subject: Subject, outcomes: Sequence[Outcome]) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("streamalign_cli.scoring", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=terminal.plain,  # a name on disk may not be valid text
        trim_blocks=True,
    )
    answered = {answer for row in result["confusion"].values() for answer in row}
    columns = [*result["classes"], *sorted(answered - result["classes"].keys())]
    broken = set(result.get("changes", {}).get("broken", ()))
    page = pages.get_template("report.html").render(
        result=result,
        title=text.title(result),
        rival=text.title(result["against"]) if "against" in result else None,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        headlines=[*text.headlines(result)],
        plot=_plot(result) if "precision_curve" in result else None,
        classes=[*text.by_class(result)],
        columns=columns if len(columns) <= _MATRIX_CLASSES else None,
        confusions=figures.confusions(result)[:_CONFUSIONS],
        galleries=[
            (heading, len(wrong), [*_cards(subject, wrong[:_PICTURES], broken)])
            for heading, wrong in _mistakes(subject, outcomes, broken).items()
        ],
    )
    path.write_text(page, encoding="utf-8")


def _plot(result: dict[str, Any]) -> str:
    """Precision against coverage, as a data URL."""
    from matplotlib.figure import Figure

    figure, file = Figure(figsize=(8, 3), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for name, each in (("this model", result), ("against", result.get("against", {}))):
        if curve := each.get("precision_curve"):
            [line] = axes.plot(*([point[axis] for point in curve] for axis in ("coverage", "precision")), label=name)
            if each["coverage"]:
                axes.plot(
                    each["coverage"], each["sure_precision"], "o", color=line.get_color(), label="its sure labels"
                )
    axes.axhline(result["target_precision"], color="grey", linestyle="--", label="target")
    axes.set(xlabel="coverage: the most confident answers (%)", ylabel="precision (%)", xlim=(0, 102))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(file, format="png", dpi=140)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _mistakes(subject: Subject, outcomes: Sequence[Outcome], broken: set[str]) -> dict[str, list[Outcome]]:
    """By heading, the worst first. Those that the rival got right lead."""
    wrong = sorted((each for each in outcomes if not each.is_right), key=lambda each: -each.answer.confidence)
    kinds = {"Mistakes, the most confident first": wrong}
    if subject.threshold is not None:
        failed = sorted(
            (each for each in outcomes if each.has_wrong_verdict), key=lambda each: each.answer.defect_score or 0
        )
        named = [each for each in wrong if not each.has_wrong_verdict and each.truth in subject.classes]
        kinds = {
            "Defects that passed": [each for each in failed if not each.is_good],
            "Good parts that were rejected": [each for each in reversed(failed) if each.is_good],
            "The right verdict under the wrong label": named,
        }
    return {name: sorted(rows, key=lambda each: each.item.location not in broken) for name, rows in kinds.items()}


def _cards(subject: Subject, shown: Sequence[Outcome], broken: set[str]) -> Iterator[dict[str, Any]]:
    def skip(item: Item, reason: str) -> None:
        logger.warning("The report has no picture of %s: %s", terminal.plain(item.location), reason)

    outcomes = {each.item: each for each in shown}
    for image, answer in subject.ask(outcomes, skip, bool(subject.good)):
        try:
            picture = _data_url(image, answer, subject)
        except InputError as error:  # a server may read kinds of file that this machine cannot
            skip(image.item, f"it {error}")
        else:
            yield {"outcome": outcomes[image.item], "picture": picture, "is_new": image.item.location in broken}


def _data_url(image: batches.Loaded, answer: Prediction, subject: Subject) -> str:
    picture, file = (
        pictures.picture(image.content, _PICTURE_SIDE, subject.learning.get("white_level"), image.crop),
        io.BytesIO(),
    )
    if answer.heatmap and answer.verdict == "reject":
        picture = pictures.overlaid(picture, answer, subject.threshold)
    picture.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
