"""The `score` stage, which scores the train and validation splits on one pool of Ray actors."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from xf2t.config.scoring import SCORE_DEPENDENCIES, ScoreName
from xf2t.data.schema import examples_from_table
from xf2t.distributed.actor_pool import write_shards
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.pipeline.context import StageContext, add_encoder_files
from xf2t.pipeline.scores import get_scored_split
from xf2t.storage.base import FileContents, StoragePath
from xf2t.storage.manifest import Summary


class _ScoreShard(NamedTuple):
    """A Parquet row group of a split, and the scores that are not yet stored for it."""

    split_path: StoragePath
    row_group: int
    row_count: int
    missing_scores: list[ScoreName]


def run_score_stage(context: StageContext, *score_names: ScoreName) -> Summary:
    """Compute the missing shards of each of `score_names`, and write them to `score/<name>/<split>/`."""
    shards = _find_pending_shards(context, score_names)

    def save_scores(shard_name: str, table: pa.Table) -> None:
        for score_name in shards[shard_name].missing_scores:
            path = context.get_stage_directory(f"score/{score_name}") / shard_name
            path.write_table(table.select(["id", "language", score_name]))

    if shards:
        write_shards(
            partial(_create_score_function, score_names, DriverStorageProxy()),
            _collect_scorer_files(context, score_names),
            shards,
            save_scores,
            context.session,
            context.job.device,
            total_rows=sum(shard.row_count for shard in shards.values()),
            unit="examples",
            actors_per_device=context.job.score.actors,
        )
    return {"scored_with": score_names}


def _find_pending_shards(context: StageContext, score_names: tuple[ScoreName, ...]) -> dict[str, _ScoreShard]:
    """Return the shards that lack any of `score_names`, keyed by the relative path of their output."""
    shards: dict[str, _ScoreShard] = {}
    for score_name in score_names:
        for split in (get_scored_split(context.job, score_name, split) for split in ("train", "validation")):
            split_path = context.get_split_path(split)
            for row_group, row_count in enumerate(split_path.get_row_group_sizes()):
                shard_name = f"{split}/part-{row_group:05}.parquet"
                if not (context.get_stage_directory(f"score/{score_name}") / shard_name).exists():
                    shard = shards.setdefault(shard_name, _ScoreShard(split_path, row_group, row_count, []))
                    shard.missing_scores.append(score_name)
    return shards


def _collect_scorer_files(context: StageContext, score_names: tuple[ScoreName, ...]) -> FileContents:
    """Return the files of the models that `score_names` depend on, with a subdirectory for each model."""
    scorer_files: dict[str, bytes] = {}
    for dependency in {dependency for name in score_names for dependency in SCORE_DEPENDENCIES[name]}:
        if dependency == "similarity":
            files = context.read_similarity_files(context.job.score.similarity)
        else:
            files = add_encoder_files(context.get_model_directory(dependency).read_files())
        scorer_files |= {f"{dependency}/{path}": content for path, content in files.items()}
    return scorer_files


def _create_score_function(
    score_names: tuple[ScoreName, ...], storage_proxy: DriverStorageProxy, models_directory: Path, device: str
) -> Callable[[_ScoreShard], pa.Table]:
    """Load the scorers in an actor, and return a function from a shard to a table of its missing scores."""
    from xf2t.scoring.registry import load_scorer

    scorers = {name: load_scorer(name, models_directory, device) for name in score_names}

    def score_shard(shard: _ScoreShard) -> pa.Table:
        table = storage_proxy.call(StoragePath.read_row_group, shard.split_path, shard.row_group)
        examples = examples_from_table(table)
        columns = {str(name): scorers[name](examples) for name in shard.missing_scores}
        return pa.table({"id": table["id"], "language": table["language"], **columns})

    return score_shard
