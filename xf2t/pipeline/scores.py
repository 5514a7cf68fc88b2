"""The join of a run's stored scores with its examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from statistics import fmean

from xf2t.config.job import JobConfig
from xf2t.config.scoring import SCORE_DEPENDENCIES, split_score_name
from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example
from xf2t.errors import UserError, format_suggestion
from xf2t.pipeline.context import RunDirectory, StageContext


def get_scored_split(job: JobConfig, score_name: str, split: str) -> str:
    """Return the name of the prepared split on which `score_name` is computed for the examples of `split`."""
    # With a planner, the examples are sentences, but only paragraphs have a coherence.
    return f"paragraphs/{split}" if score_name == "coherence" and job.planner else split


def read_scored_examples(run: RunDirectory, split: str, score_names: Sequence[str]) -> list[Example]:
    """Return the examples of `split`, with the stored scores `score_names` added to their `scores`."""
    examples = run.read_examples(split)
    columns = {name: _read_score_column(run, name, split, examples) for name in score_names}
    return [
        replace(example, scores=example.scores | {name: column[index] for name, column in columns.items()})
        for index, example in enumerate(examples)
    ]


def read_training_examples(run: RunDirectory, split: str) -> list[Example]:
    """Return the examples of `split` with every score that training uses, including blended ones.

    In the train split, a missing score is imputed.
    """
    from xf2t.scoring.blending import add_blended_score, fill_missing_score

    score_names = run.job.training_score_names
    blend_names = [name for name in score_names if len(split_score_name(name)) > 1]
    examples = read_scored_examples(run, split, run.job.computed_score_names)
    examples = reduce(add_blended_score, blend_names, examples)
    return reduce(fill_missing_score, score_names, examples) if split == "train" else examples


def validate_scores(context: StageContext) -> None:
    """Raise `UserError` if training uses a score that is neither built in nor in any training example.

    Print a warning if only some examples have a score, or if a component of a blend is missing. A blend needs
    only one of its components, so that one job file works for corpora with and without precomputed scores.
    """
    score_names = context.job.training_score_names
    if all(component in SCORE_DEPENDENCIES for name in score_names for component in split_score_name(name)):
        return
    split_path, row_count = context.get_split_path("train"), 0
    score_counts: Counter[str] = Counter()
    for row_group in range(len(split_path.get_row_group_sizes())):
        scores = split_path.read_row_group(row_group, ["scores"])["scores"].combine_chunks()
        score_counts.update(scores.keys.to_pylist())
        row_count += len(scores)
    score_counts.update(dict.fromkeys(SCORE_DEPENDENCIES, row_count))
    for score_name in score_names:
        most_frequent = max(split_score_name(score_name), key=score_counts.__getitem__)
        if most_frequent not in score_counts:
            raise UserError(
                f"The corpus has no score '{most_frequent}'. {format_suggestion(most_frequent, score_counts)}"
            )
        if (missing_count := row_count - score_counts[most_frequent]) > 0:
            context.session.display.print_message(
                f"{missing_count:,} of the {row_count:,} training examples lack the score '{most_frequent}', "
                f"and get the median of their language. To rank them too, use 'nsm+{most_frequent}'."
            )
        for component in sorted(set(split_score_name(score_name)) - set(score_counts)):
            context.session.display.print_message(
                f"The corpus has no score '{component}', so '{score_name}' is computed without it. "
                f"{format_suggestion(component, score_counts)}"
            )


def _read_score_column(
    run: RunDirectory, score_name: str, split: str, examples: Sequence[Example]
) -> list[float]:
    """Return the stored score `score_name` of each of `examples`, which belong to `split`.

    If it was computed on paragraphs, an example gets the mean over those of its entity and language.
    """
    scored_split = get_scored_split(run.job, score_name, split)
    scores: dict[tuple[str, str | None], float] = {}
    for shard_path in (run.get_stage_directory(f"score/{score_name}") / scored_split).glob("part-*.parquet"):
        columns = shard_path.read_table().to_pydict()
        keys = zip(columns["id"], columns["language"], strict=True)
        scores.update(zip(keys, columns[score_name], strict=True))
    if scored_split == split:
        return [scores[example.id, example.language] for example in examples]
    entity_scores = defaultdict(list)
    for paragraph in run.stream_examples(scored_split):
        score = scores[paragraph.id, paragraph.language]
        entity_scores[get_entity_key(paragraph), paragraph.language].append(score)
    return [fmean(entity_scores[get_entity_key(example), example.language]) for example in examples]
