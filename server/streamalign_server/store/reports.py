"""What an entry's report says before the writer has applied it."""

from collections import Counter
from typing import Any

from streamalign.model.changes import Change
from streamalign_server.store.entries import Learn, Relearn

Record = dict[str, Any]
ITEMS_SHOWN = 5


def queued(entry: Change) -> Record:
    return {"kind": entry.kind, "status": "queued", "samples": len(entry.labels) if isinstance(entry, Learn) else 0}


def details_of(entry: Change) -> Record:
    """What a change was about, in a few words. It has no image's name, which must go when the image does."""
    if isinstance(entry, Learn):
        return {"labels": Counter(entry.labels)}
    if isinstance(entry, Relearn):
        return {"learning": entry.setup.config.model_dump(mode="json")}
    details: Record = {}
    for name, value in getattr(entry, "settings", vars(entry)).items():
        if name == "marks":  # they go with their sample
            continue
        if isinstance(value, tuple):
            details |= {name: value[:ITEMS_SHOWN], "count": len(value)}
        elif not name.startswith("max_") and name != "vectors":
            details[name] = value
    return details
