"""The figures as tables, for the terminal and the report."""

from collections.abc import Iterator
from typing import Any

from streamalign_cli import terminal
from streamalign_cli.scoring.figures import TITLES, confusions

_CLASSES_SHOWN, _CONFUSIONS_SHOWN = 20, 10


def show(result: dict[str, Any]) -> None:
    rival = result.get("against")
    terminal.say(f"{title(result)}, on {result['images']} images in {len(result['classes'])} classes")
    if result.get("defect_threshold") is not None:
        terminal.say(
            "Rejects above {defect_threshold:.2f}, set for {false_reject_rate:g}% false rejects".format(**result)
        )
    if rival:
        fixed, broken = map(len, result["changes"].values())
        terminal.say(f"Against {title(rival)}: {fixed} images are now right, and {broken} now wrong")
    print()
    terminal.table(["", "", "against", "change", ""] if rival else [], headlines(result))
    print()
    header, *rows = by_class(result)
    terminal.table(header, rows[:_CLASSES_SHOWN])
    if len(rows) > _CLASSES_SHOWN:
        terminal.say(f"and {len(rows) - _CLASSES_SHOWN} better classes, which --json and --report have")
    if common := confusions(result)[:_CONFUSIONS_SHOWN]:
        print()
        terminal.table(["label", "taken for", "images"], common)
    if result["warnings"]:
        print()
    for warning in result["warnings"]:
        terminal.say("Warning:", warning)


def title(result: dict[str, Any]) -> str:
    return "{model} at version {version}".format(**result)


def headlines(result: dict[str, Any]) -> Iterator[list[str]]:
    """Each figure's title, its value, the rival's with the change, and what it rests on."""
    rival = result.get("against")
    for name in [name for name in TITLES if name in result]:
        basis = result["basis"].get(name)
        words = "{count} of {of}; 95% interval {low:.1f} to {high:.1f}".format(**basis) if basis else ""
        yield [TITLES[name], percent(result[name]), *(_beside(result[name], rival.get(name)) if rival else ()), words]
    if "false_regions" in result:
        theirs = [f"{rival['false_regions']:.2f}" if "false_regions" in rival else "-", ""] if rival else []
        yield ["false regions", f"{result['false_regions']:.2f}", *theirs, "for each good or marked image"]


def by_class(result: dict[str, Any]) -> Iterator[list[str]]:
    """A header, and then the classes, those that lost most or do worst first."""
    rival, recall, rejected = result.get("against"), result["recall"], result.get("rejected")
    before = rival["recall"] if rival else recall
    yield ["class", "images", *(["rejected"] if rejected else []), "recall", *(["against", "change"] if rival else [])]
    for label in sorted(recall, key=lambda label: (recall[label] - before.get(label, 0), recall[label])):
        yield [
            label,
            str(result["classes"][label]),
            *([percent(rejected[label])] if rejected else []),
            percent(recall[label]),
            *(_beside(recall[label], before.get(label)) if rival else ()),
        ]


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"


def _beside(value: float | None, rival: float | None) -> list[str]:
    return [percent(rival), "-" if value is None or rival is None else f"{value - rival:+.1f}"]
