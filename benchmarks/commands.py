"""The seconds that each command takes from a cold start, for several record counts."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import create_parser, ensure_model_directory, load_inputs, measure_seconds, run_in_subprocess

import xf2t
from xf2t.cli.formatting import print_table
from xf2t.data.writers import example_to_json

COMMANDS = {
    "show": "show in.jsonl",
    "prepare": "prepare in.jsonl --out prepared",
    "generate": "generate MODEL in.jsonl --out out.jsonl",
    "generate, all languages": "generate MODEL in.jsonl --languages all --out all.csv",
    "generate, on Ray": "generate MODEL in.jsonl --out folder",
    "evaluate": "evaluate out.jsonl --references in.jsonl --model MODEL",
    "compare": "compare out.jsonl out.jsonl --references in.jsonl",
}
API_ROW_NAME = "generate, by a model in use"
MAX_REPEATED_RECORDS = 10_000
"""Above this record count, the all-languages command and the API call are skipped."""


def time_loaded_model(model: str, records: Path) -> float:
    """Return the seconds that an already loaded `model` takes to generate `records`."""
    loaded = xf2t.load(model)
    list(loaded.generate([{"entity": "Asha Rao", "facts": [["occupation", "poet"]]}], languages="all"))
    return measure_seconds(lambda: list(loaded.generate(records)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[1, 1000])
    arguments = parser.parse_args()
    model, rows = (
        str(ensure_model_directory(arguments).resolve()),
        {name: {} for name in [*COMMANDS, API_ROW_NAME]},
    )
    for count in arguments.records:
        _, examples = load_inputs(arguments, count)
        column, is_small = f"{count:,}", count <= MAX_REPEATED_RECORDS
        records = (replace(example, id=f"{index}") for index, example in enumerate(examples))
        with TemporaryDirectory() as directory:
            (Path(directory) / "in.jsonl").write_text(
                "".join(f"{json.dumps(example_to_json(example))}\n" for example in records)
            )
            for name, command in COMMANDS.items():
                command_line = [
                    sys.executable,
                    "-m",
                    "xf2t",
                    *(model if argument == "MODEL" else argument for argument in command.split()),
                ]
                run = partial(
                    subprocess.run, command_line, cwd=directory, check=True, stdout=subprocess.DEVNULL
                )
                rows[name][column] = (
                    f"{measure_seconds(run):.1f}" if is_small or "all" not in command_line else ""
                )
            time_api_call = partial(run_in_subprocess, time_loaded_model, model, Path(directory) / "in.jsonl")
            rows[API_ROW_NAME][column] = f"{time_api_call()[0]:.2f}" if is_small else ""
    print_table("seconds", rows)
    if arguments.json:
        print(json.dumps(rows))


if __name__ == "__main__":
    main()
