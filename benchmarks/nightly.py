"""How a night's time and its driver's memory grow with the entities, with a model too small to matter.

At each size it runs a first night, one with 1% of the entities changed, and one with nothing changed.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from xf2t.data.records import Example, Fact
from xf2t.data.writers import example_to_json, format_fact
from xf2t.models.bundle import ModelBundle
from xf2t.models.metadata import ModelMetadata
from xf2t.models.t5 import T5, T5Config
from xf2t.models.tokenizer import Tokenizer
from xf2t.pipeline.nightly.snapshot_store import SnapshotStore
from xf2t.text.languages import LANGUAGES

_JOB_PATH = Path(__file__).parents[1] / "jobs" / "nightly.yaml"
_OVERRIDES = (
    "generate.beams=1",
    "generate.promises=false",
    "generate.precision=fp32",
    "limits.flagged=1",
    "device=cpu",
)
_MAX_OUTPUT_LENGTH = 4
_SCENARIOS = {"first": False, "1% changed": True, "nothing changed": True}


class NightlyResult(NamedTuple):
    rows: int
    night: str
    generated: int
    seconds: float
    driver_mb: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000], help="texts in a night")
    parser.add_argument("--languages", default=",".join(LANGUAGES), help="codes; by default all 12")
    parser.add_argument("--json", action="store_true", help="end with the results as a line of JSON")
    arguments = parser.parse_args()
    results = []
    with TemporaryDirectory(prefix="xf2t-") as directory:
        save_tiny_model(Path(directory, "model"))
        print(f"{'rows':>10}  {'night':16}{'generated':>10}{'seconds':>9}{'driver, MB':>12}")
        for rows in arguments.rows:
            for result in run_scenarios(Path(directory), rows, arguments.languages):
                print("{:10,}  {:16}{:10,}{:9.1f}{:12,}".format(*result), flush=True)
                results.append(result)
    if len(arguments.rows) > 1:
        for small, large in zip(results[: len(_SCENARIOS)], results[-len(_SCENARIOS) :], strict=True):
            print(
                f"{small.night}: {large.rows / small.rows:.1f} times the rows take "
                f"{large.seconds / small.seconds:.1f} times as long, "
                f"in {large.driver_mb / small.driver_mb:.2f} times the memory"
            )
    if arguments.json:
        print(json.dumps([result._asdict() for result in results]))


def save_tiny_model(directory: Path) -> None:
    """Save an untrained model with one token for each word of the entities, which keeps its sources short."""
    lines = (
        f"{example.entity} {' '.join(map(format_fact, example.facts))}"
        for example in create_entities(2000, changed=False)
    )
    words = sorted(set(re.findall(r"\w+", " ".join(lines).lower())))
    characters = dict.fromkeys(sorted(set("▁0123456789").union(*words)), -5.0)
    tokenizer = Tokenizer.from_scores(characters | {f"▁{word}": -1.0 for word in words})
    config = T5Config(len(tokenizer), 8, 1, 8, num_layers=1, num_decoder_layers=1, d_kv=8)
    metadata = ModelMetadata(languages=tuple(LANGUAGES), script="none", max_length=_MAX_OUTPUT_LENGTH)
    ModelBundle(T5(config).init_weights(0), tokenizer, metadata).save(directory)


def create_entities(count: int, changed: bool) -> Iterator[Example]:
    """Yield `count` seeded entities. With `changed`, every hundredth has another birth year."""
    random = Random(0)
    for index in range(count):
        year = random.randrange(1800, 2000) + (changed and index % 100 == 0)
        facts = (
            Fact("born", str(year)),
            Fact("home", random.choice(["Pune", "Madurai", "Cuttack", "Surat"])),
            Fact("occupation", random.choice(["poet", "writer", "politician", "cricketer"])),
        )
        yield Example(f"E{index}", random.choice(["Asha Rao", "Amit Das", "Meera Pillai"]), facts)


def write_entities(file: Path, count: int, changed: bool) -> None:
    with file.open("w") as lines:
        lines.writelines(
            f"{json.dumps(example_to_json(example))}\n" for example in create_entities(count, changed)
        )


def run_scenarios(directory: Path, rows: int, languages: str) -> Iterator[NightlyResult]:
    """Run each of `_SCENARIOS` for about `rows` texts, and yield its result."""
    data, output_directory = directory / "entities.jsonl", directory / f"out-{rows}"
    paths = f"model={directory / 'model'}", f"data={data}", f"out={output_directory}"
    for name, changed in _SCENARIOS.items():
        write_entities(data, -(-rows // len(languages.split(","))), changed)
        seconds, peak = measure_command("run", str(_JOB_PATH), *paths, f"languages={languages}", *_OVERRIDES)
        texts = SnapshotStore.from_path(str(output_directory)).list_snapshots()[-1].manifest["texts"]
        yield NightlyResult(texts["total"], name, texts["generated"], round(seconds, 1), peak >> 20)


def measure_command(*arguments: str) -> tuple[float, int]:
    """Run an xf2t command, and return its seconds and its driver's peak resident bytes."""
    start, peak = time.monotonic(), 0
    driver = psutil.Popen([sys.executable, "-m", "xf2t", *arguments], stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        peak = max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    if driver.returncode:
        sys.exit(f"The night ended with status {driver.returncode}.")
    return time.monotonic() - start, peak


if __name__ == "__main__":
    main()
