"""Printing of command results as tables on stdout, with notes on stderr."""

import json
import sys
from collections.abc import Mapping
from typing import Any

_MIN_COLUMN_WIDTH = 8


def print_json(result: Mapping[str, Any]) -> None:
    """Print `result` as indented JSON, without escaping non-ASCII characters."""
    print(json.dumps(result, indent=2, ensure_ascii=False))


def print_table(title: str, rows: Mapping[str, Mapping[str, str]]) -> None:
    """Print `title`, if not empty, and an aligned table. `rows` maps a row label to its cells by column."""
    column_names = list(next(iter(rows.values())))
    lines = [["", *column_names], *([label, *row.values()] for label, row in rows.items())]
    widths = [max(_MIN_COLUMN_WIDTH, *map(len, column)) for column in zip(*lines, strict=True)]
    if title:
        print(title)
    for label, *cells in lines:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]))
    print()


def print_scores(metrics: Mapping[str, Any]) -> None:
    """Print a table for each section of `metrics`. The `unseen` ones are omitted if they exclude no row."""
    faithfulness = metrics["faithfulness"]
    has_overlap = "unseen" in metrics and _count_rows(metrics["unseen"]) < _count_rows(metrics)
    for title, section in {
        "": metrics,
        "without sentences seen in training": metrics["unseen"] if has_overlap else {},
        "two sentences or more": metrics.get("multi_sentence", {}),
        "faithfulness": faithfulness,
        "faithfulness, without sentences seen in training": faithfulness["unseen"] if has_overlap else {},
        "validation": metrics.get("validation", {}),
    }.items():
        if "macro" in section:
            print_table(title, _format_scores(section))
    _print_footnotes(metrics)


def print_classifier_report(report: Mapping[str, Any]) -> None:
    """Print the metrics of a classifier `report` by language, and the counts of excluded rows."""

    def format_row(row: Mapping[str, Any]) -> dict[str, str]:
        return {name: _format_number(value, 0 if name == "cases" else 3) for name, value in row.items()}

    rows = report["languages"] | {"all": report["overall"]}
    print_table("", {label: format_row(row) for label, row in rows.items()})
    print(
        f"Excluded from the metrics: {report['left_out']:,} test example(s) seen in training, "
        f"and {report['bad_rows']:,} invalid row(s) of any split.",
        file=sys.stderr,
    )


def print_comparison(comparison: Mapping[str, Any]) -> None:
    """Print a table for each metric of a paired bootstrap `comparison`."""
    rows = comparison["languages"] | {"macro": comparison["macro"]}
    for metric in comparison["macro"]:
        print_table(metric, {label: _format_difference(row[metric]) for label, row in rows.items()})
    _print_footnotes(comparison)


def print_preferences(preferences: Mapping[str, Mapping[str, Mapping[str, float]]]) -> None:
    """Print a table for each criterion, with the percentages of `preferences` for A, B and neither."""
    for criterion in preferences["all"]:
        rows = {label: row[criterion] for label, row in preferences.items() if criterion in row}
        print_table(
            criterion,
            {label: {name: f"{value:.0f}" for name, value in row.items()} for label, row in rows.items()},
        )


def print_sweep(sweep: Mapping[str, Any]) -> None:
    """Print a row for each trial of `sweep`, best first, and then the errors of failed trials."""
    trials = sorted(sweep["trials"], key=lambda trial: (trial["score"] is None, -(trial["score"] or 0)))
    swept_keys, score_names = (
        dict.fromkeys(name for trial in trials for name in trial[field]) for field in ("values", "scores")
    )
    rows = {
        f"trial {trial['number']}": {
            **{key: _format_trial_value(trial["values"].get(key, "-")) for key in swept_keys},
            **{name: _format_number(trial["scores"].get(name)) for name in score_names},
            "status": trial["status"],
        }
        for trial in trials
    }
    print_table(f"sweep, by {sweep['metric']} on validation", rows)
    for trial in trials:
        if trial["error"]:
            print(f"Trial {trial['number']} failed: {trial['error']}", file=sys.stderr)


def _count_rows(section: Mapping[str, Any]) -> int:
    return sum(scores["count"] for scores in section["languages"].values())


def _format_scores(section: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return the table cells of each language and average in `section`, with the row count last."""
    averages = {name: section[name] | {"count": _count_rows(section)} for name in ("macro", "weighted")}
    return {
        label: {name: _format_number(row.get(name)) for name in section["macro"]}
        | {"count": str(row["count"])}
        for label, row in (section["languages"] | averages).items()
    }


def _format_difference(result: Mapping[str, Any]) -> dict[str, str]:
    """Return the table cells of the bootstrap `result` for one metric and language."""
    return {
        "A": _format_number(result["a"]),
        "B": _format_number(result["b"]),
        "B - A": f"{result['difference']:+.2f}",
        "95% interval": "{:+.2f} to {:+.2f}".format(*result["interval"]),
        "± of A, B": "{:.1f}, {:.1f}".format(*result["margins"]),
        "p": f"{result['p']:.3f}",
    }


def _format_trial_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _format_number(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _print_footnotes(result: Mapping[str, Any]) -> None:
    """Print the metric signatures of `result` to stdout, and its notes to stderr."""
    for name, signature in result.get("signatures", {}).items():
        print(f"{name}: {signature}")
    for note in result["notes"]:
        print(note, file=sys.stderr)
