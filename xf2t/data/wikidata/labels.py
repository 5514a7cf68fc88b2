"""Resolution of Wikidata ids to English labels. A dump has about 100 million, so they are stored on disk."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from importlib.resources import files
from itertools import batched, chain, islice
from typing import TYPE_CHECKING, NamedTuple

from xf2t.data.deduplication import DiskMap
from xf2t.data.delimiters import detect_delimiter, parse_first_row
from xf2t.data.limits import MAX_ROW_SIZE, iter_bounded_lines
from xf2t.data.parsing.values import INVALID_UTF8_PATTERN, decode_stream, parse_label
from xf2t.data.sources import get_labels_source
from xf2t.data.wikidata.schema import parse_entity_id
from xf2t.errors import UserError

if TYPE_CHECKING:
    from xf2t.data.wikidata.client import WikidataClient

_LAYOUT_DETECTION_LINES = 50
_DELIMITERS = ",;\t|"
_LABEL_HEADER_PATTERN = re.compile(r"\W*\w*?[ _]?(label|name)(\W*_?(en|english))?\W*", re.IGNORECASE)

_INSERT_BATCH_SIZE = 10_000


def read_labels(file: str) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, id, label) for each row of the `--labels` CSV `file`."""
    with get_labels_source(file).open() as stream:
        lines = iter_bounded_lines(decode_stream(stream), MAX_ROW_SIZE)
        head = list(islice(lines, _LAYOUT_DETECTION_LINES))
        if INVALID_UTF8_PATTERN.search("".join(head)):
            raise UserError(f"{file} is not UTF-8 text. Save it as CSV in UTF-8.")
        layout = _detect_layout(file, head)
        rows = chain(head[layout.first_line_index :], lines)
        reader = csv.reader(rows, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if id_and_label := _parse_label_row(cells, layout):
                    yield layout.first_line_index + reader.line_num, *id_and_label
        except (UserError, csv.Error) as error:
            raise UserError(f"{file}:{layout.first_line_index + reader.line_num}: {error}") from None


class LabelResolver:
    """Looks up labels by id.

    Precedence: the user's labels `file`, XAlign's labels for properties and units, the input, the API.
    """

    def __init__(self, file: str | None) -> None:
        self._user_labels = _load_label_file(file) if file else None
        self.input_labels: DiskMap[str] = DiskMap()
        self.input_labels.add(load_builtin_labels().items())

    def find(self, ids: Collection[str], may_fetch: bool) -> tuple[dict[str, str], set[str]]:
        """Return the known labels of `ids`, and the ids that the user's file labels.

        If `may_fetch` is true, missing labels are requested from the API.
        """
        user_labels = self._user_labels.find(ids) if self._user_labels else {}
        labels = self.input_labels.find(ids) | user_labels
        if may_fetch and (
            missing_ids := [id for id in ids if id not in labels and parse_entity_id(id) == id]
        ):
            labels |= self._client.fetch_labels(missing_ids)
        return labels, set(user_labels)

    @cached_property
    def _client(self) -> "WikidataClient":
        from xf2t.data.wikidata.client import WikidataClient  # Reading a file should not import `requests`.

        return WikidataClient()


@cache
def load_builtin_labels() -> dict[str, str]:
    """Return XAlign's labels for properties and units, by id."""
    with files(__package__).joinpath("labels.csv").open(encoding="utf-8") as table:
        return {id: label for id, label in csv.reader(table)}  # noqa: C416 (rows are lists, not pairs)


class _LabelFileLayout(NamedTuple):
    """The CSV dialect and column positions of a labels file."""

    delimiter: str
    first_line_index: int
    column_count: int
    id_index: int
    label_index: int


def _detect_layout(file: str, head: Sequence[str]) -> _LabelFileLayout:
    """Return the layout of `file`, given its first lines, `head`.

    The first row with an id determines the delimiter and the id column, and a header the label column.
    """
    if match := detect_delimiter(head, _DELIMITERS, _is_label_row):
        delimiter, line_index, cells = match
        id_index = next(index for index, cell in enumerate(cells) if parse_entity_id(cell))
        preceding_rows = [parse_first_row(text, delimiter) for text in head[:line_index]]
        for line_number, header in enumerate(preceding_rows, 1):
            label_indices = [
                index for index, name in enumerate(header) if _LABEL_HEADER_PATTERN.fullmatch(name)
            ]
            if len(label_indices) == 1 and label_indices != [id_index]:
                return _LabelFileLayout(delimiter, line_number, len(header), id_index, label_indices[0])
        if id_index > 1 or (preceding_rows and sum(map(bool, preceding_rows[-1])) > 2):
            raise UserError(f"{file}: Name one column `id`, and one `label`.")
        return _LabelFileLayout(delimiter, line_index, 2, id_index, 1 - id_index)
    if re.fullmatch(r"\W*id\W+label\W*", "".join(head), re.IGNORECASE):
        return _LabelFileLayout(",", len(head), 2, 0, 1)
    raise UserError(f"{file} is not a CSV file of labels, which has rows such as: Q5,human")


def _is_label_row(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(parse_entity_id, cells))


def _parse_label_row(cells: list[str], layout: _LabelFileLayout) -> tuple[str, str] | None:
    """Return the (id, label) in `cells`, or None for a blank row, comment, header or missing label."""
    if not "".join(cells).strip() or cells[0].startswith("#"):
        return None
    if "".join(cells[layout.column_count :]).strip():
        raise UserError(
            f"There are over {layout.column_count} cells. "
            f"Put a label that contains '{layout.delimiter}' in quotes."
        )
    cells += [""] * (layout.column_count - len(cells))
    id, label = parse_entity_id(cells[layout.id_index]), cells[layout.label_index]
    if id is None:
        if _LABEL_HEADER_PATTERN.fullmatch(label):  # A repeated header, from concatenated files.
            return None
        raise UserError(f"'{cells[layout.id_index][:60]}' is not a Wikidata id, such as Q5 or P31.")
    # Wikidata's query service returns the id as the label if there is none.
    return (id, parse_label(label, "label")) if label.strip() and parse_entity_id(label) != id else None


def _load_label_file(file: str) -> DiskMap[str]:
    """Return the labels of `file` by id. Raise `UserError` if an id has two different labels."""
    labels: DiskMap[str] = DiskMap()
    for chunk in batched(read_labels(file), _INSERT_BATCH_SIZE):
        labels.add((id, label) for _, id, label in chunk)
        stored_labels = labels.find([id for _, id, _ in chunk])
        for line, id, label in chunk:
            if label != stored_labels[id]:
                raise UserError(
                    f"{file}:{line}: {id} is '{label}' here, but '{stored_labels[id]}' above. Keep one."
                )
    return labels
