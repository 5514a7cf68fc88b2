"""The stages that fit a model on the driver from the train split: ground, plan, initialize and unigrams.

Each function has its own imports, because only `plan` and `initialize` need torch.
"""

from xf2t.models.metadata import GROUNDING_DIRECTORY, PLANNER_DIRECTORY
from xf2t.pipeline.context import StageContext, ensure_local
from xf2t.storage.manifest import Summary


def run_ground_stage(context: StageContext) -> Summary:
    """Fit the corpus word similarity, the checker, the glossary and the salience of predicates."""
    from xf2t.decoding.glossary import Glossary
    from xf2t.generation.fact_selection import Salience
    from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
    from xf2t.similarity.matching import WordSimilarity
    from xf2t.verification.checker import fit_checker

    examples = context.read_examples("train")
    similarity = WordSimilarity(fit_embedder(CORPUS_EMBEDDER, examples))
    glossary = Glossary.fit(examples, similarity)
    with (context.get_stage_directory("ground") / GROUNDING_DIRECTORY).staging_directory() as directory:
        fit_checker(examples, similarity).save(directory)
        glossary.save(directory)
        Salience.fit(examples).save(directory)
    return {"glossary_terms": {language: len(terms) for language, terms in glossary.entries.items()}}


def run_plan_stage(context: StageContext) -> Summary:
    """Fit and validate the planner, which groups an entity's facts into sentences and orders them."""
    import torch

    from xf2t.planning.registry import evaluate_planner, fit_planner

    job = context.job
    assert job.planner
    if thread_count := job.get_stage_cpus("plan"):
        torch.set_num_threads(thread_count)
    train_paragraphs = context.read_paragraphs("train")
    validation_paragraphs = context.read_paragraphs("validation")
    planner = fit_planner(job.planner, train_paragraphs, validation_paragraphs, job.seed)
    with (context.get_stage_directory("plan") / PLANNER_DIRECTORY).staging_directory() as directory:
        planner.save(directory)
    metrics = evaluate_planner(planner, validation_paragraphs, train_paragraphs)
    return {"validation": metrics, "cores": torch.get_num_threads()}


def run_initialize_stage(context: StageContext) -> Summary:
    """Create the tokenizer and the initial weights of each model that the job trains."""
    from xf2t.models.factory import compute_tokenizer_statistics, create_model

    job = context.job
    tokenizer_statistics: Summary = {}
    with (
        ensure_local(job.model.pretrained) as pretrained,
        context.get_model_directory("initialize").staging_directory() as directory,
    ):
        config = job.model.model_copy(update={"pretrained": pretrained})
        for subdirectory, examples in context.group_by_model(context.read_examples("train")).items():
            bundle = create_model(config, examples, job.seed, uses_position_prompt=bool(job.planner))
            bundle.save(directory / subdirectory)
            tokenizer_statistics |= compute_tokenizer_statistics(bundle, examples)
    return {"vocabulary": tokenizer_statistics}


def run_unigrams_stage(context: StageContext) -> Summary:
    """Count the words of the training texts, for the rarity score."""
    from xf2t.scoring.lexical import RarityScorer

    with context.get_model_directory("unigrams").staging_directory() as directory:
        RarityScorer.fit(context.stream_examples("train")).save(directory)
    return {}
