"""A file that lists images with their labels, in whichever format."""

import csv
import io
import itertools
import json
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any, cast

from pydantic import ValidationError

from streamalign_data import annotations, coco, columns, fiftyone, label_studio, names, splits, tables, yolo
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.finder import Finder
from streamalign_data.items import Row
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shapes import Shape
from streamalign_data.tables import Record
from streamalign_data.trees import Tree

_EXAMPLE = '{"path": "a.jpg", "label": "cat"}'


class Manifest:
    """`images` is the tree of its images, if that is not its own. `listing` is of a tree in which it was found."""

    def __init__(
        self,
        tree: Tree,
        name: str,
        reading: Reading,
        notes: Notes,
        images: Tree | None = None,
        listing: Listing | None = None,
    ) -> None:
        self.layout = "manifest"
        self._is_yolo = listing is not None and names.ends(name, (".txt",)) and yolo.is_label_file(tree, name)
        self._tree, self._name, self._reading, self._notes = tree, name, reading, notes
        self._finder = Finder(images or tree, None if images else name, listing)

    def rows(self) -> Generator[Row, None, None]:
        location = self._tree.location(self._name)
        with io.TextIOWrapper(self._tree.open(self._name), encoding="utf-8-sig") as text:
            try:
                for row in self._parse(text):
                    name = row.name if self.layout == "YOLO" else self._finder.name(row.name)
                    if self._reading.admits(names.without_query(name)):
                        yield row._replace(name=name, split=row.split or splits.word_above(row.name, row.label))
            except UnicodeDecodeError as error:
                form = "JSON in UTF-8" if names.ends(self._name, names.JSON) else "CSV UTF-8"
                raise ReadError(
                    f"{location} cannot be read as a UTF-8 manifest ({error}); save it as {form}"
                ) from error
            except ValidationError as error:
                first = error.errors()[0]
                where = ".".join(map(str, first["loc"]))
                raise ReadError(
                    f"{location} does not fit the format of {self.layout}, at {where}: {first['msg']}"
                ) from error
            except NoLabelsError as error:
                raise NoLabelsError(f"{location}: {error}") from error
            except (ReadError, csv.Error, ValueError, RecursionError) as error:
                raise ReadError(f"{location}: {error}") from error

    def _parse(self, text: io.TextIOWrapper) -> Iterator[Row]:
        if yolo.is_class_list(self._name) or self._is_yolo:
            self.layout = "YOLO"
            return self._outlined(yolo.annotated(self._finder.listing, self._name, self._notes))
        if names.ends(self._name, (".parquet",)):
            records = tables.parquet(cast(IO[bytes], text.buffer))
        elif not names.ends(self._name, names.JSON):
            records = tables.records(text, self._reading, self._finder.exists)
        elif (document := _document(text)) is None:
            records = _json_lines(text)
        elif coco.is_coco(document):
            self.layout = "COCO"
            images = coco.annotated(document, bool(self._reading.good), self._notes)
            self._finder.all_paths = [image.name for image in images]
            return self._outlined(images)
        elif fiftyone.is_fiftyone(document):
            self.layout = "FiftyOne"
            return self._outlined(fiftyone.annotated(document, self._notes))
        else:
            records = _json_array(document)
        top = list(itertools.islice(records, 100))  # a task that nobody has labeled lacks the telling columns
        records = itertools.chain(top, records)
        if any(label_studio.is_task(values) or label_studio.is_flat(values) for _, values in top):
            self.layout = "Label Studio"
            self._finder.all_paths = tasks = label_studio.opinions([values for _, values in records], self._reading)
            return self._outlined(label_studio.annotated(tasks, self._reading, self._notes))
        if classes := tables.one_hot_columns(top, self._reading):
            records = tables.one_hot(records, classes, self._notes)
        return self._plain(records)

    def _outlined(self, images: list[annotations.Annotated]) -> Iterator[Row]:
        return annotations.rows(images, self._reading, self._notes)

    def _plain(self, records: Iterable[Record]) -> Iterator[Row]:
        first_with: dict[bool, str] = {}  # the first record with a sample id, and the first without
        required = dict.fromkeys(("path", "label", *columns.given(self._reading)))
        for where, values in records:
            cells, roles = list(values.values()), columns.roles(list(values), self._reading)
            split = str(cells[roles["split"]] or "").strip().lower() if "split" in roles else ""
            try:
                texts = {role: columns.text(role, cells[at]) for role, at in roles.items() if role in columns.FLAGS}
            except ReadError as error:
                raise ReadError(f"{where}: {error}") from error
            if lacking := [role for role in required if not texts.get(role)]:
                role = lacking[0]
                if role == "label" and role in roles and splits.split_of(split) == splits.TEST:
                    self._notes.pass_over("test images with no label", texts["path"])
                    continue
                if role in roles:
                    raise ReadError(f"{where} has no {role}; fill it in or remove it")
                raise NoLabelsError(f"{where} has no {role}; pass {columns.FLAGS[role]} one of {names.some(values)}")
            first_with.setdefault(bool(texts.get("sample_id")), where)
            if len(first_with) > 1:
                raise ReadError(f"{first_with[False]} has no sample_id, though others do; give every row one")
            mask = str(cells[roles["mask"]]).strip() if self._reading.good and "mask" in roles else ""
            marks = (Shape(mask=self._finder.name(mask)),) if names.ends(mask, names.IMAGES) else ()
            sample_id = texts.get("sample_id") or None
            yield Row(texts["path"], texts["label"], sample_id, splits.word_of(split) or split or None, marks=marks)


def _document(text: IO[str]) -> Any:
    """The file's one JSON value, or None for JSON Lines, which begin with a whole record."""
    first = next((line for line in iter(text.readline, "") if line.strip()), "")
    try:
        document = json.loads(first)
    except ValueError:
        document = None
    text.seek(0)
    if not first or (isinstance(document, dict) and not coco.is_coco(document) and not fiftyone.is_fiftyone(document)):
        return None
    try:
        return document or json.load(text)
    except json.JSONDecodeError as error:
        raise ReadError(f"line {error.lineno} is not valid JSON: {error.msg}") from error


def _json_array(document: Any) -> Iterator[Record]:
    for number, record in enumerate(document if isinstance(document, list) else [document], start=1):
        if not isinstance(record, dict):
            raise ReadError(f"item {number} is not a JSON object, such as {_EXAMPLE}")
        yield f"item {number}", record


def _json_lines(text: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(text, start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise ReadError(f"line {number} is not one JSON object, such as {_EXAMPLE}")
        yield f"line {number}", record
