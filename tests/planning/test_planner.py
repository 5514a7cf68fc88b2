import json
from dataclasses import replace
from random import Random
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.config.model import PlannerConfig
from xf2t.data.parsing.facts import merge_plan
from xf2t.data.records import Example, Fact
from xf2t.errors import UserError
from xf2t.planning.registry import PLANNER_MODELS, evaluate_planner, fit_planner, load_planner

THEMES = [["born", "birthplace", "job"], ["school", "degree"], ["award"], ["died", "buried"]]
SMALL_CONFIG = {"epochs": 25, "width": 32}
KIND_PARAMS = [
    pytest.param(kind, marks=pytest.mark.slow if kind == "neural" else ()) for kind in PLANNER_MODELS
]


def create_biographies(count, seed):
    """Return up to `count` random biographies, with one sentence for each theme that has a fact."""
    random = Random(seed)
    paragraphs = []
    for number in range(count):
        predicates_by_theme = [[name for name in theme if random.random() < 0.6] for theme in THEMES]
        groups = [
            [Fact(name, str(random.randrange(99))) for name in names]
            for names in predicates_by_theme
            if names
        ]
        if groups:
            facts, sentences = merge_plan(("", group) for group in groups)
            paragraphs.append(Example(str(number), "Asha", facts, "hi", sentences=sentences))
    return paragraphs


TRAINING, VALIDATION, TEST = create_biographies(400, 0), create_biographies(40, 1), create_biographies(60, 2)

fact_strategy = st.builds(
    Fact,
    st.sampled_from(["born", "job", "award", "died", "never seen", "अज्ञात"]),
    st.sampled_from(["1950", "3 May 1984", "poet", "Asha", "Pune"]),
    st.sampled_from([(), (("start time", "1999"),)]),
    st.booleans(),
)
example_strategy = st.builds(
    Example,
    st.just("id"),
    st.just("Asha"),
    st.lists(fact_strategy, max_size=40).map(tuple),
    st.sampled_from(["hi", "ta", None]),
)


@pytest.fixture(scope="module", params=KIND_PARAMS)
def planner(request):
    return fit_planner(PlannerConfig(kind=request.param, **SMALL_CONFIG), TRAINING, VALIDATION, seed=0)


def get_fact_groups(plan, example):
    return [list(dict.fromkeys(example.facts[index] for index in group)) for group in plan]


def assert_valid_plan(plan, example):
    groups = get_fact_groups(plan, example)
    assert sorted(index for group in plan for index in group) == list(range(len(example.facts)))
    assert sum(map(len, groups)) == len(set(example.facts))
    assert all(1 <= len(group) <= max(map(len, THEMES)) for group in groups)


def test_registry_matches_config_kinds():
    assert set(get_args(PlannerConfig.model_fields["kind"].annotation)) == set(PLANNER_MODELS)


def test_planner_outperforms_baselines(planner):
    report = evaluate_planner(planner, TEST, TRAINING)
    for metric in ("count_accuracy", "placed", "tau"):
        scores = {name: subsets["multi_sentence"][metric] for name, subsets in report.items()}
        assert scores["planner"] > scores["lookup"] > scores["one_group"]
        assert scores["planner"] > 0.8


def test_lookup_baseline_uses_modal_group_count_of_nearest_fact_count(planner):
    def create_paragraph(*sentences):
        facts, plan = merge_plan(("", [Fact(name, "x") for name in names]) for names in sentences)
        return Example("id", "Asha", facts, sentences=plan)

    training = [
        create_paragraph("a"),
        create_paragraph("abcd"),
        create_paragraph("cd", "ab"),
        create_paragraph("cd", "ab"),
    ]
    lookup = evaluate_planner(planner, [create_paragraph("cd", "ab"), create_paragraph("cd", "a")], training)[
        "lookup"
    ]
    assert [lookup["all"][metric] for metric in ("count_accuracy", "placed", "tau")] == [1, 1, 1]


@settings(max_examples=30)
@given(example_strategy, st.randoms())
def test_plan_is_valid_and_invariant_to_fact_order_and_duplicates(planner, example, random):
    repeated = example.facts + example.facts[:2]
    shuffled = replace(example, facts=tuple(random.sample(repeated, len(repeated))))
    (plan,), (shuffled_plan,) = planner.create_plans([example]), planner.create_plans([shuffled])
    assert_valid_plan(plan, example)
    assert_valid_plan(shuffled_plan, shuffled)
    assert get_fact_groups(plan, example) == get_fact_groups(shuffled_plan, shuffled)


@pytest.mark.parametrize("count", [1, 24, 25, 200])
@pytest.mark.parametrize("predicate", ["job", "unknown {}"])
def test_plan_is_valid_for_any_fact_count(planner, count, predicate):
    example = Example(
        "id", "Asha", tuple(Fact(predicate.format(index), str(index)) for index in range(count)), "kn"
    )
    assert_valid_plan(planner.create_plans([example])[0], example)


def test_plan_is_independent_of_batch_and_reference(planner):
    without_references = [Example("", example.entity, example.facts, example.language) for example in TEST]
    assert planner.create_plans(TEST) == [
        planner.create_plans([example])[0] for example in without_references
    ]
    assert planner.create_plans([]) == []


def test_save_and_load_preserve_plans(planner, tmp_path):
    planner.save(tmp_path / "planner")
    assert {file.suffix for file in (tmp_path / "planner").iterdir()} <= {".json", ".safetensors"}
    assert load_planner(tmp_path / "planner").create_plans(TEST) == planner.create_plans(TEST)


def test_load_rejects_missing_corrupt_or_newer_planner(planner, tmp_path):
    with pytest.raises(UserError, match="cannot be read"):
        load_planner(tmp_path)
    planner.save(tmp_path)
    for file in tmp_path.iterdir():
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        with pytest.raises(UserError, match="cannot be read"):
            load_planner(tmp_path)
        file.write_bytes(content)
    (tmp_path / "planner.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer xf2t"):
        load_planner(tmp_path)


@pytest.mark.parametrize("kind", KIND_PARAMS)
def test_fit_on_one_paragraph_is_invariant_to_fact_order(kind, tmp_path):
    paragraph = next(example for example in TRAINING if len(example.sentences) > 2)
    facts, sentences = merge_plan(
        [("", [paragraph.facts[index] for index in sentence.facts]) for sentence in paragraph.sentences],
        reversed(paragraph.facts),
    )
    saved_files = []
    for version in (paragraph, replace(paragraph, facts=facts, sentences=sentences)):
        planner = fit_planner(PlannerConfig(kind=kind, epochs=2), [version], [], seed=3)
        assert_valid_plan(planner.create_plans([paragraph])[0], paragraph)
        planner.save(tmp_path)
        saved_files.append({file.name: file.read_bytes() for file in tmp_path.iterdir()})
    assert saved_files[0] == saved_files[1]


def test_fit_rejects_corpus_without_paragraphs():
    with pytest.raises(UserError, match="--paragraphs"):
        fit_planner(PlannerConfig(), [replace(example, sentences=()) for example in TRAINING], [], seed=0)
