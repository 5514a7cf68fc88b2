"""The `demo`, `run`, `tune`, `report` and `nights` commands."""

from typing import Annotated

import typer

import xf2t
from xf2t.cli.formatting import print_classifier_report, print_scores, print_sweep, print_table
from xf2t.cli.options import OverridesArgument
from xf2t.data.writers import format_fact
from xf2t.storage import resolve_path
from xf2t.text.languages import find_language


def run_demo(
    overrides: OverridesArgument = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="The run directory.")] = "runs/demo",
    entities: Annotated[int, typer.Option(min=100, help="The number of entities in the corpus.")] = 640,
) -> None:
    """Run every stage on a built-in synthetic corpus in 12 languages."""
    from xf2t.pipeline import demo

    samples, noise_auc = demo.run_demo(resolve_path(out), entities, overrides or [])
    for example, output in samples:
        print(f"{find_language(output.language).name} ({output.language})")
        print(f"  facts  {example.entity} | {' | '.join(map(format_fact, example.facts))}")
        print(f"  text   {output.text}")
        if flags := [flag for sentence in output.sentences for flag in sentence.flags]:
            print(f"  flags  {', '.join(flag.kind for flag in flags)}")
        print()
    if noise_auc is not None:
        print(f"The noise score finds the planted noise with an AUC of {noise_auc:.3f}.")
    print("The corpus is synthetic, so these texts and their scores say nothing about quality on real data.")
    directory = out.rstrip("/")
    print(f"The model is in {directory}/model. For its scores and texts, open {directory}/report.html.")


def run_job(
    job_file: Annotated[str, typer.Argument(metavar="JOB.yaml", help="A job file.")],
    overrides: OverridesArgument = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the resolved config and the planned stages.")
    ] = False,
) -> None:
    """Run a training job or a nightly job. Rerun the command to resume."""
    if dry_run:
        _print_dry_run(job_file, overrides or [])
        return
    result = xf2t.run(job_file, *overrides or [])
    if result.sweep:
        print_sweep(result.sweep)
    if result.task == "nightly":
        from xf2t.pipeline.nightly.summary import format_snapshot_summary

        print(format_snapshot_summary(result.results))
    else:
        (print_scores if result.task == "text" else print_classifier_report)(result.results)


def run_sweep(
    space_file: Annotated[
        str, typer.Argument(metavar="SPACE.yaml", help="A job file with a `tune` section.")
    ],
    overrides: OverridesArgument = None,
) -> None:
    """Run a hyperparameter sweep, and write the best trial as a job file."""
    result = xf2t.tune(space_file, *overrides or [])
    print_sweep(result.sweep or {})
    print(f"The best trial's job is {result.folder}/best.yaml")


def write_report(
    directory: Annotated[
        str, typer.Argument(metavar="RUN", help="The directory of a run, a sweep or a snapshot.")
    ],
) -> None:
    """Write report.html, and print its path."""
    print(xf2t.write_report(directory))


def list_snapshots(
    out: Annotated[str, typer.Argument(metavar="OUT", help="The output directory of a nightly job.")],
    point_at: Annotated[str | None, typer.Option(metavar="NIGHT", help="Roll back to this snapshot.")] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Print only the path of the published texts.")
    ] = False,
) -> None:
    """List a nightly job's snapshots, or roll `latest` back to one."""
    from xf2t.pipeline.nightly.snapshot_store import SnapshotStore
    from xf2t.pipeline.nightly.summary import get_snapshot_rows

    store = SnapshotStore.from_path(out)
    if point_at is not None:
        store.roll_back(point_at)
    if latest:
        print(store.get_latest_texts_directory())
    else:
        print_table("", get_snapshot_rows(store))


def _print_dry_run(job_file: str, overrides: list[str]) -> None:
    """Print the resolved job as YAML, followed by its planned work as YAML comments."""
    from xf2t.config.job import JobConfig
    from xf2t.config.loader import dump_job, load_job

    job = load_job(job_file, overrides)
    if isinstance(job, JobConfig):
        from xf2t.pipeline.graph import plan_job

        lines = [f"{planned.stage.name}: {planned.action}" for planned in plan_job(job)]
    else:
        from xf2t.pipeline.nightly.run import preview_nightly_job

        job, lines = preview_nightly_job(job)
    print(dump_job(job), *(f"# {line}" for line in lines), sep="\n")
