"""Entities a second from a Wikidata dump to finished records, beside `json.loads` of the same lines.

The peer only parses. xf2t also picks ranks, spells values, indexes the labels and looks them up.
"""

import argparse
import json
import logging
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness import BenchmarkResult, measure_seconds, print_results

from xf2t.data.readers.reader import read_examples

Json = dict[str, Any]

_LANGUAGES = ("en", "de", "fr", "es", "nl", "ru", "it", "pl", "sv", "ar", "zh", "ja", "hi", "bn", "ta", "mr")
_ITEM_PROPERTIES = ("P31", "P21", "P27", "P19", "P106", "P69", "P166", "P39")
_IDENTIFIER_PROPERTIES = ("P214", "P213", "P227", "P244", "P646")
_READER_PROGRAM = (
    "import sys; from xf2t.data.readers.reader import read_examples\n"
    "for _ in read_examples(sys.argv[1:]): pass\n"
    "print(open('/proc/self/status').read())"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=100_000, help="the size of the made-up dump")
    parser.add_argument("--copies", nargs="+", type=Path, help="make it of copies of these entities' JSON")
    parser.add_argument("--json", action="store_true", help="end with the results as a line of JSON")
    arguments = parser.parse_args()
    logging.disable()
    count = arguments.entities
    with TemporaryDirectory() as directory:
        full_dump, small_dump = Path(directory, "whole.json"), Path(directory, "tenth.json")
        for path, size in ((full_dump, count), (small_dump, count // 10)):
            _write_dump(
                path, _copy_entities(arguments.copies, size) if arguments.copies else _create_entities(size)
            )
        print(f"{count:,} entities of {full_dump.stat().st_size / count / 1000:.1f} kB")
        full_peak, small_peak = map(_measure_peak_megabytes, (full_dump, small_dump))
        memory = f"peak {full_peak} MB; {small_peak} MB for a tenth of the dump"

        def measure_reader(name: str, read: Callable[[Path], object], note: str) -> BenchmarkResult:
            warmup_seconds = measure_seconds(lambda: read(small_dump))
            return BenchmarkResult(
                name, count / measure_seconds(lambda: read(full_dump)), warmup_seconds, note
            )

        native_result = measure_reader(
            "xf2t", lambda path: sum(1 for _ in read_examples([str(path)])), memory
        )
        print_results(
            [native_result], [measure_reader("json.loads", _parse_lines, "")], "entities/s", arguments.json
        )


def _parse_lines(path: Path) -> None:
    with path.open("rb") as dump:
        for line in dump:
            if line.startswith(b"{"):
                json.loads(line.rstrip(b",\n"))


def _measure_peak_megabytes(path: Path) -> int:
    status = subprocess.run(
        [sys.executable, "-c", _READER_PROGRAM, path], capture_output=True, check=True
    ).stdout
    return int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) // 1024


def _write_dump(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as dump:
        dump.write("[")
        dump.writelines(f"{',' * bool(number)}\n{line}" for number, line in enumerate(lines))
        dump.write("\n]\n")


def _copy_entities(files: list[Path], count: int) -> Iterator[str]:
    """Yield `count` copies of the entities in `files`, with new ids that refer to each other."""
    entities = (json.loads(file.read_bytes()) | {"id": "@"} for file in files)
    lines = [
        re.sub(r'"numeric-id":\d+|"id":"Q\d+"', _get_placeholder, _to_compact_json(entity))
        for entity in entities
    ]
    return _fill_templates(lines, count)


def _get_placeholder(match: re.Match[str]) -> str:
    return '"numeric-id":¤' if "numeric" in match[0] else '"id":"Q¤"'


def _create_entities(count: int) -> Iterator[str]:
    return _fill_templates([_to_compact_json(_create_person()).replace('"¤"', "¤")], count)


def _fill_templates(templates: list[str], count: int) -> Iterator[str]:
    """Yield `count` filled `templates`: `@` becomes the id, `¤` a random entity and `§` a random date."""
    generator = random.Random(0)
    for number in range(1, count + 1):
        first, *rest = templates[number % len(templates)].replace('"id":"@"', f'"id":"Q{number}"').split("¤")
        line = first + "".join(f"{generator.randint(1, count)}{part}" for part in rest)
        yield re.sub("§", lambda _: date.fromordinal(generator.randint(675_000, 735_000)).isoformat(), line)


def _create_person() -> Json:
    """Return an entity with the parts of a real one: hashes, references, descriptions and sitelinks."""

    def create_snak(property: str, kind: str, value: object) -> Json:
        datavalue = {"value": value, "type": kind}
        return {"snaktype": "value", "property": property, "datavalue": datavalue, "datatype": kind}

    def create_item_snak(property: str) -> Json:
        return create_snak(
            property, "wikibase-entityid", {"entity-type": "item", "numeric-id": "¤", "id": "Q¤"}
        )

    def create_date_snak(property: str) -> Json:
        time = {"time": "+§T00:00:00Z", "timezone": 0, "before": 0, "after": 0, "precision": 11}
        return create_snak(
            property, "time", time | {"calendarmodel": "http://www.wikidata.org/entity/Q1985727"}
        )

    reference = {"hash": "f" * 40, "snaks": {"P143": [create_item_snak("P143")]}, "snaks-order": ["P143"]}
    statement = {"type": "statement", "id": f"Q1${'0' * 36}", "rank": "normal", "references": [reference]}
    snaks = [
        *map(create_item_snak, _ITEM_PROPERTIES),
        create_date_snak("P569"),
        *(create_snak(claim, "string", "12345678") for claim in _IDENTIFIER_PROPERTIES),
    ]
    claims = {claim["property"]: [{"mainsnak": claim} | statement] for claim in snaks}
    claims["P39"][0] |= {"qualifiers": {"P580": [create_date_snak("P580")]}, "qualifiers-order": ["P580"]}
    terms = {code: {"language": code, "value": "A made-up name"} for code in _LANGUAGES}
    links = {
        f"{code}wiki": {"site": f"{code}wiki", "title": "A page", "badges": []} for code in _LANGUAGES[:3]
    }
    return {
        "type": "item",
        "id": "@",
        "labels": terms,
        "descriptions": terms,
        "claims": claims,
        "sitelinks": links,
    }


def _to_compact_json(entity: Json) -> str:
    return json.dumps(entity, ensure_ascii=False, separators=(",", ":"))


if __name__ == "__main__":
    main()
