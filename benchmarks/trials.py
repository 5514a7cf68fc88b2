"""A sweep's trials against its first, with 95% intervals by paired bootstrap on the validation texts."""

import json
from pathlib import Path

import typer

import xf2t
from xf2t.cli.formatting import print_table
from xf2t.data.readers.reader import read_outputs
from xf2t.metrics.bootstrap import compare_systems


def main(sweep: Path) -> None:
    trials = [trial for trial in json.loads((sweep / "sweep.json").read_bytes())["trials"] if trial["scores"]]
    texts = [list(read_outputs([str(sweep / trial["stages"]["validate"])])) for trial in trials]
    prepared = sweep / trials[0]["stages"]["prepare"]
    split = next(prepared.glob("paragraphs/validation.parquet"), prepared / "validation.parquet")
    generated_keys = {(text.id, text.language) for text in texts[0]}
    references = [record for record in xf2t.read(split) if (record.id, record.language) in generated_keys]
    rows = {
        " ".join(map(str, trial["values"].values())): {
            name: "{:.1f} ({:+.1f} to {:+.1f})".format(comparison["b"], *comparison["interval"])
            for name, comparison in compare_systems(texts[0], trial_texts, references)["macro"].items()
        }
        for trial, trial_texts in zip(trials, texts, strict=True)
    }
    print_table(
        f"macro scores of {len(references):,} texts, and their difference from the first trial's", rows
    )


if __name__ == "__main__":
    typer.run(main)
