"""Encoders, classifiers and articles are read from S3, and load on a worker from file contents alone."""

import io
import json

import pytest
from helpers.paragraph_corpus import build_paragraph_corpus

from xf2t.config.job import JobConfig
from xf2t.data.schema import examples_to_table
from xf2t.distributed.cluster import Cluster
from xf2t.distributed.session import ProgressDisplay, Session
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext, add_encoder_files, validate_inputs
from xf2t.pipeline.stages.classifiers import run_coherence_stage
from xf2t.scoring.registry import load_scorer
from xf2t.similarity.embedders import load_embedder
from xf2t.storage import resolve_path
from xf2t.storage.base import materialize_files

pytestmark = pytest.mark.slow
PARAGRAPHS = [paragraph for paragraph in build_paragraph_corpus(40) if paragraph.language == "en"]


@pytest.fixture
def encoder_path(s3, tiny_bert):
    (s3 / "encoder").write_files(resolve_path(tiny_bert).read_files())
    return s3 / "encoder"


def create_stage_context(output_directory, **score):
    job = JobConfig(data="corpus", out=str(output_directory), device="cpu", score=score)
    return StageContext(job, output_directory, Session(Cluster(), ProgressDisplay(io.StringIO())))


def test_similarity_files_include_encoder(s3, encoder_path, encoder_similarity):
    files = create_stage_context(s3 / "run").read_similarity_files(str(encoder_path))
    encoder_path.remove()
    with materialize_files(files) as directory:
        vectors = load_embedder(directory).embed_sentences(["poet"])
    assert vectors.tolist() == encoder_similarity.embedder.embed_sentences(["poet"]).tolist()


@pytest.mark.parametrize("encoder_option", ["similarity", "fine_tune"])
def test_classifier_fitted_and_imported_in_s3_is_self_contained(s3, encoder_path, encoder_option):
    articles = (
        {
            "entity": paragraph.entity,
            "language": "en",
            "sections": [[sentence.text for sentence in paragraph.sentences]],
        }
        for paragraph in PARAGRAPHS
    )
    (s3 / "articles.jsonl").write_text("\n".join(map(json.dumps, articles)))
    coherence_options = {"articles": str(s3 / "articles.jsonl"), "epochs": 1}
    if encoder_option == "similarity":
        fitting_context = create_stage_context(
            s3 / "first", similarity=str(encoder_path), coherence=coherence_options
        )
    else:
        fitting_context = create_stage_context(
            s3 / "first", coherence=coherence_options | {"fine_tune": str(encoder_path)}
        )
    fitting_context.get_split_path("test").write_table(examples_to_table(PARAGRAPHS[:1]))
    run_coherence_stage(fitting_context)
    importing_context = create_stage_context(
        s3 / "second", coherence={"saved": str(fitting_context.get_model_directory("coherence"))}
    )
    run_coherence_stage(importing_context)

    files = add_encoder_files(importing_context.get_model_directory("coherence").read_files())
    encoder_path.remove()
    with materialize_files({f"coherence/{name}": content for name, content in files.items()}) as directory:
        scores = load_scorer("coherence", directory)(PARAGRAPHS)
    assert len(set(scores.tolist())) > 2


def test_missing_encoder_raises_in_input_validation(s3):
    job = JobConfig(data="corpus", out="run", evaluate={"similarity": str(s3 / "nothing")})
    with pytest.raises(UserError, match=r"Directory s3://.* does not exist"):
        validate_inputs(job, [])
