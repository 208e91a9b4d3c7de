"""Review's queue, as a file of tasks for Label Studio to import."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path

from streamalign_client import Client, HeldImage, ServerError

HELD_ID = "streamalign_id"  # the field of a task's data by which the backend finds the held image


def write(path: Path, client: Client, images: Iterable[HeldImage]) -> int:
    """Each picture is inside its task, so that Label Studio needs no key. Returns how many there are."""
    count = 0
    path.touch(0o600)
    with path.open("w") as file:
        file.write("[")
        for image in images:
            try:
                picture = client.prediction_image(image.id)
            except ServerError as error:
                if error.status != 404:  # it has expired since it was listed
                    raise
                continue
            kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
            address = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
            task = {"data": {"image": address, "name": image.name or "", HELD_ID: image.id}}
            file.write(("," if count else "") + "\n" + json.dumps(task))
            count += 1
        file.write("\n]\n")
    return count
