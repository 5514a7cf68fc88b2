"""The effect of a label: validation paragraphs generated without and with their reference's spelling."""

import random
from dataclasses import replace
from itertools import islice

import typer

import xf2t
from xf2t.cli.formatting import print_table
from xf2t.metrics.faithfulness import find_reference_names


def main(run: str, paragraphs: int = 200) -> None:
    records = list(xf2t.read(f"{run}/prepare/paragraphs/validation.parquet"))
    random.Random(0).shuffle(records)
    named_records = zip(records, map(" ".join, find_reference_names(records)), strict=True)
    fully_named_records = (
        replace(record, names={str(record.language): name})
        for record, name in named_records
        if len(name.split()) == len(record.entity.split()) and name in str(record.text)
    )
    labelled = list(islice(fully_named_records, paragraphs))
    model, rows = xf2t.load(f"{run}/model", all_facts=True), {}
    for title, inputs in {
        "without": [replace(record, names={}) for record in labelled],
        "with": labelled,
    }.items():
        scores = xf2t.evaluate(model.generate(inputs), inputs)
        metrics = scores["weighted"] | scores["faithfulness"]["weighted"]
        rows[title] = {name: f"{value:.1f}" for name, value in metrics.items()}
    print_table(f"{len(labelled)} paragraphs", rows)


if __name__ == "__main__":
    typer.run(main)
