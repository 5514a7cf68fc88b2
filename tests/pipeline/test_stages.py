"""Individual stage functions, called in this process, and the imports that loading them causes."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers.tiny_models import create_tiny_model, get_tiny_split

from xf2t.config.job import JobConfig
from xf2t.data.schema import examples_to_table
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.stages import STAGE_FUNCTIONS, load_stage_function
from xf2t.pipeline.stages.classifiers import run_coherence_stage, run_coverage_stage
from xf2t.pipeline.stages.fit import run_initialize_stage
from xf2t.pipeline.stages.trusted import run_trusted_stage
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow


def write_examples(path, examples):
    resolve_path(path).write_table(examples_to_table(examples))
    return path


def test_every_registered_stage_function_exists():
    for stage_name in STAGE_FUNCTIONS:
        assert load_stage_function(stage_name).__name__ == f"run_{stage_name}_stage"


@pytest.mark.parametrize(
    ("modules", "forbidden_libraries"),
    [
        (["pipeline.runner", "pipeline.standalone", "pipeline.inline"], ["ray", "torch"]),
        (["pipeline.stages.trusted", "pipeline.stages.fit", "pipeline.stages.publish"], ["ray", "torch"]),
        (["pipeline.stages.prepare", "pipeline.stages.score", "pipeline.stages.generate"], ["torch"]),
        (["pipeline.stages.classifiers", "pipeline.stages.evaluate"], ["ray"]),
        (["distributed.train"], ["torch"]),
    ],
)
def test_modules_do_not_import_unneeded_libraries(modules, forbidden_libraries):
    script = "".join(f"import xf2t.{module}\n" for module in modules) + "import sys; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert set(forbidden_libraries) & set(result.stdout.split()) == set()


def test_initialize_gives_the_same_weights_for_a_pretrained_model_in_s3(s3, tmp_path):
    create_tiny_model().save(tmp_path / "t5")
    (s3 / "t5").write_files(resolve_path(tmp_path / "t5").read_files())
    weights = []
    for root in (resolve_path(tmp_path), s3):
        job = JobConfig(data="corpus", out=str(root / "run"), model={"pretrained": str(root / "t5")})
        context = StageContext(job, root / "run", session=None)
        context.get_split_path("train").write_table(examples_to_table(get_tiny_split("train")))
        run_initialize_stage(context)
        weights.append((context.get_model_directory("initialize") / "model.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_trusted_set_excludes_test_entities(create_context, tmp_path):
    context = create_context()
    clean_examples = context.read_examples("train")[:50]
    test_entity_example = replace(context.read_examples("test")[0], text="Other words.", sentences=())
    path = write_examples(tmp_path / "trusted.parquet", [test_entity_example, *clean_examples])
    assert run_trusted_stage(create_context(f"score.noise.trusted={path}"))["left_out"] == 1
    assert context.read_trusted_examples() == clean_examples


def test_trusted_set_that_contains_the_test_split_is_rejected(create_context, run_directory_copy):
    with pytest.raises(UserError, match="cannot trust the split on which it is scored"):
        run_trusted_stage(create_context(f"score.noise.trusted={run_directory_copy / 'synthetic.parquet'}"))


def test_llm_generates_trusted_texts_for_training_facts(create_context, llm_server):
    llm = f"{{base_url: 'http://127.0.0.1:{llm_server.server_port}/v1', model: stop, texts: 3, shots: 1}}"
    context = create_context("score.noise.trusted=[]", f"score.noise.llm={llm}")
    assert list(run_trusted_stage(context)["examples"].values()) == [3] * 12
    assert {(example.text, example.id[0]) for example in context.read_trusted_examples()} == {
        ("reply 4", "S")
    }


def test_coherence_classifier_is_fitted_on_articles_without_test_entities(create_context, tmp_path):
    validation_paragraphs = create_context().read_paragraphs("validation")
    articles = [
        {
            "entity": paragraph.entity,
            "qid": paragraph.qid,
            "language": paragraph.language,
            "sections": [[sentence.text for sentence in paragraph.sentences]],
        }
        for paragraph in validation_paragraphs + create_context().read_paragraphs("test")
    ]
    (tmp_path / "articles.jsonl").write_text("\n".join(map(json.dumps, articles)))
    context = create_context(f"score.coherence.articles={tmp_path / 'articles.jsonl'}")
    metrics = run_coherence_stage(context)["held_out"]
    assert metrics["overall"]["cases"] > 0 == metrics["known_entities"]
    train_qids = set((context.get_model_directory("coherence") / "coherence.json").read_json()["entities"])
    assert train_qids and train_qids <= {paragraph.qid for paragraph in validation_paragraphs}


def test_coverage_job_publishes_a_classifier_that_other_jobs_can_load(
    run_cli, create_context, run_directory_copy, tmp_path, ray_cluster_env
):
    sentences = [
        replace(example, split=None)
        for example in create_context().read_examples("train")
        if example.language in ("hi", "ta")
    ]
    data_path, output_directory = (
        write_examples(tmp_path / "labels.parquet", sentences),
        tmp_path / "coverage",
    )
    (tmp_path / "job.yaml").write_text("task: coverage\nscore: {similarity: corpus}")
    overrides = [f"data={data_path}", f"out={output_directory}"]
    assert "length_auc" in run_cli("run", tmp_path / "job.yaml", *overrides, env=ray_cluster_env).stdout
    metrics = json.loads((output_directory / "metrics.json").read_text())
    assert list(metrics["languages"]) == ["hi", "ta"]
    assert metrics["overall"]["auc"] > max(0.9, metrics["overall"]["length_auc"])

    context = create_context(f"score.coverage.saved={output_directory / 'model'}")
    run_coverage_stage(context)
    expected_files = resolve_path(output_directory / "model").read_files()
    assert context.get_model_directory("coverage").read_files() == expected_files
    with pytest.raises(UserError, match="no fitted coverage"):
        run_coverage_stage(create_context(f"score.coverage.saved={run_directory_copy / 'model'}"))
