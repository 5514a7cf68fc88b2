"""A large `generate --out` job on Ray, against the same reading, generating and writing in a single loop."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as parquet
from harness import (
    ON_GPU,
    BenchmarkResult,
    add_rehearse_option,
    create_parser,
    ensure_model_directory,
    load_inputs,
    measure_seconds,
    print_results,
    run_in_subprocess,
)

import xf2t
from xf2t.config.generation import GenerationConfig
from xf2t.data.readers.reader import read_examples
from xf2t.data.schema import outputs_to_table
from xf2t.data.writers import example_to_json
from xf2t.distributed.requests import CPU_CHUNK_SIZE, GPU_CHUNK_SIZE
from xf2t.generation.generator import TextGenerator

CHUNK_SIZE = GPU_CHUNK_SIZE if ON_GPU else CPU_CHUNK_SIZE
SMALL_RECORD_COUNT = 40
"""Records in the small job, whose time is counted as startup."""

GenerationJob = Callable[[Path, Path, Path], None]


def generate_on_ray(model: Path, records_path: Path, output_directory: Path) -> None:
    xf2t.load(model).generate_to(output_directory, records_path)


def generate_in_process(model: Path, records_path: Path, output_directory: Path) -> None:
    generator, examples = (
        TextGenerator(model, GenerationConfig.from_model_directory(model)),
        read_examples([str(records_path)]),
    )
    for index, chunk in enumerate(iter(lambda: list(islice(examples, CHUNK_SIZE)), [])):
        parquet.write_table(
            outputs_to_table(generator.generate(chunk)), output_directory / f"{index}.parquet"
        )


def time_job(job: GenerationJob, model: Path, records_path: Path) -> float:
    """Return the seconds that `job` takes on `records_path`."""
    with TemporaryDirectory() as output_directory:
        return measure_seconds(partial(job, model, records_path, Path(output_directory)))


def measure_job(
    name: str, job: GenerationJob, model: Path, small_path: Path, large_path: Path, count: int
) -> BenchmarkResult:
    """Return the records per second of `job` on the large input, less the startup time from the small one."""
    startup_seconds, _ = run_in_subprocess(time_job, job, model, small_path)
    total_seconds, gigabytes = run_in_subprocess(time_job, job, model, large_path)
    note = f"{count:,} records, {total_seconds:.1f} s in all"
    return BenchmarkResult(
        name,
        (count - SMALL_RECORD_COUNT) / (total_seconds - startup_seconds),
        startup_seconds,
        note,
        gigabytes,
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--records", type=int, help="how many records the large job has")
    add_rehearse_option(parser)
    arguments = parser.parse_args()
    chunk_count = 8 if ON_GPU else 4 if arguments.mt5_small else 12
    count = arguments.records or (10 * SMALL_RECORD_COUNT if arguments.rehearse else CHUNK_SIZE * chunk_count)
    bundle, examples = load_inputs(arguments, count)
    lines = [
        json.dumps(example_to_json(replace(example, id=f"{index}"))) for index, example in enumerate(examples)
    ]
    with TemporaryDirectory() as name:
        model, small_path, large_path = (
            Path(name) / part for part in ("model", "small.jsonl", "large.jsonl")
        )
        if arguments.mt5_small:
            bundle.save(model)
        else:
            model = ensure_model_directory(arguments)
        small_path.write_text("\n".join(lines[:SMALL_RECORD_COUNT]))
        large_path.write_text("\n".join(lines))
        run_in_subprocess(
            time_job, generate_in_process, model, small_path
        )  # Compiles the kernels before either is timed.
        ray_result = measure_job("xf2t on Ray", generate_on_ray, model, small_path, large_path, count)
        baseline = measure_job("a bare loop", generate_in_process, model, small_path, large_path, count)
    print_results([ray_result], [baseline], "texts/s", arguments.json)


if __name__ == "__main__":
    main()
