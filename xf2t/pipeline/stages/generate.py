"""The `generate` and `validate` stages, which generate texts for the held-out splits on Ray."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

from xf2t.data.records import Example
from xf2t.distributed.batch_inference import generate_shards
from xf2t.pipeline.context import StageContext
from xf2t.similarity.embedders import CORPUS_EMBEDDER
from xf2t.storage import resolve_path
from xf2t.storage.base import materialize_files
from xf2t.storage.manifest import Summary


def run_generate_stage(context: StageContext) -> Summary:
    """Generate the texts of the test split with the packaged model."""
    return generate_shards(
        context.root / "model",
        context.read_examples("test"),
        context.job.generate.without_fact_selection(),
        context.job.device,
        context.get_stage_directory("generate"),
        context.session,
    )


def run_validate_stage(context: StageContext) -> Summary:
    """Generate and evaluate texts for the validation split. A sweep ranks its trials by these metrics."""
    # The `generate` stage does not need these slow imports.
    from xf2t.metrics.selection import mark_supported
    from xf2t.pipeline.paragraph_quality import compute_coverage_scores
    from xf2t.pipeline.results import collect_model_files, evaluate_outputs, load_similarity

    job, output_directory = context.job, context.get_stage_directory("validate")
    assert job.validation
    read_split = context.read_paragraphs if job.prepare.paragraphs else context.read_examples
    references = read_split("validation")
    if job.validation.supported:
        references = list(compress(references, mark_supported(references, job.validation.share)))
    elif job.validation.share < 1:
        coverage_scores = compute_coverage_scores(
            references, lambda: load_similarity(context, CORPUS_EMBEDDER)
        )
        references = select_best_covered(references, coverage_scores.tolist(), job.validation.share)
    config = job.generate.without_fact_selection()
    with materialize_files(collect_model_files(context)) as model_directory:
        summary = generate_shards(
            resolve_path(model_directory), references, config, job.device, output_directory, context.session
        )
    metrics = evaluate_outputs(context, output_directory, references)
    return summary | {"scores": {key: metrics[key] for key in ("languages", "macro", "weighted")}}


def select_best_covered(
    examples: Sequence[Example], coverage_scores: Sequence[float], fraction: float
) -> list[Example]:
    """Return the top `fraction` of each language's `examples` by `coverage_scores`, rounded up."""
    ranked_pairs = sorted(
        zip(examples, coverage_scores, strict=True), key=lambda pair: (-pair[1], pair[0].id)
    )
    by_language = defaultdict(list)
    for example, _ in ranked_pairs:
        by_language[example.language].append(example)
    return [
        example for ranked in by_language.values() for example in ranked[: math.ceil(fraction * len(ranked))]
    ]
