"""Times the report of many texts: building it, and opening it in Chromium.

python benchmarks/report.py RUN [--texts 100000 1000000]
"""

import shutil
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from xf2t.data.schema import examples_from_table, outputs_from_table, outputs_to_table
from xf2t.report.outputs import SHARD_PATTERN
from xf2t.report.pages import write_report
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

_ROWS_PER_SHARD = 2000


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run", type=resolve_path, help="a finished run, whose texts are repeated")
    parser.add_argument("--texts", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()

    print(f"{'texts':>10}{'build, s':>10}{'peak, MB':>10}{'page, MB':>10}{'open, s':>10}")
    for count in arguments.texts:
        with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as process_pool:
            write_repeated_outputs(resolve_path(name), arguments.run, count)
            seconds, peak = process_pool.submit(measure_build, resolve_path(name)).result()
            page = Path(name) / "report.html"
            size = page.stat().st_size / 1e6
            print(f"{count:10,}{seconds:10.1f}{peak:10.0f}{size:10.1f}{measure_open_seconds(page):10.2f}")


def write_repeated_outputs(directory: StoragePath, run: StoragePath, count: int) -> None:
    """Write `count` outputs to `directory`, by repeating those of `run`."""
    facts = {
        (example.id, example.language): example.facts
        for example in examples_from_table((run / "prepare/test.parquet").read_table())
    }
    tables = {}
    for file in (run / "generate").glob(SHARD_PATTERN):
        outputs = [
            replace(output, facts=facts[output.id, output.language])
            for output in outputs_from_table(file.read_table())
        ]
        tables[file.parent.name] = outputs_to_table(islice(cycle(outputs), _ROWS_PER_SHARD))
    for index, (language, table) in enumerate(islice(cycle(tables.items()), count // _ROWS_PER_SHARD)):
        (directory / language / f"part-{index:05}.parquet").write_table(table)


def measure_build(directory: StoragePath) -> tuple[float, float]:
    """Write the report, and return the seconds and this process's peak memory in MB."""
    start = time.perf_counter()
    write_report(directory)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return time.perf_counter() - start, int(peak) / 1000


def measure_open_seconds(page: Path) -> float:
    """Return the seconds until Chromium shows the first texts of `page`."""
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser_page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=offline
        ).new_page()
        start = time.perf_counter()
        browser_page.goto(page.as_uri())
        browser_page.wait_for_selector("#entries article")
        return time.perf_counter() - start


if __name__ == "__main__":
    main()
