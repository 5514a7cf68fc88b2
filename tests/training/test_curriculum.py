import math
import random

import numpy as np
import pytest

from xf2t.config.training import CurriculumConfig
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.training.curriculum import select_phase_indices, upsample_languages
from xf2t.training.prompts import assign_coverage_tokens, assign_position_tokens


def create_scored_examples(scores, language="hi"):
    return [Example(f"{index}", "x", (), language, scores={"u": score}) for index, score in enumerate(scores)]


def select_phases(examples, schedule, seed=0, **overrides):
    phase_indices = select_phase_indices(
        examples, CurriculumConfig(schedule=schedule, score="u", **overrides), seed
    )
    return [indices.tolist() for indices in phase_indices]


def test_shards_follow_per_language_scores():
    examples = create_scored_examples([3, 1, 2]) + create_scored_examples([10, 30, 20], "ta")
    assert select_phases(examples, "expanding", phases=3) == [[1, 3], [1, 2, 3, 5], [0, 1, 2, 3, 4, 5]]
    assert select_phases(examples, "annealing", phases=3) == [[0, 1, 2, 3, 4, 5], [0, 2, 4, 5], [0, 4]]
    assert select_phases(examples, "none") == [[0, 1, 2, 3, 4, 5]]


def test_tied_scores_fill_every_shard():
    assert list(map(len, select_phases(create_scored_examples([1] * 80), "annealing"))) == [
        80,
        70,
        60,
        50,
        40,
        30,
        20,
        10,
    ]


def test_keep_rates_follow_tanh_step():
    # Five values, equally often: the median is 2, and the standard deviation is sqrt(2).
    examples = create_scored_examples([0, 1, 2, 3, 4] * 4000)
    keep_rates = (
        np.bincount(np.array(select_phases(examples, "probabilistic", phases=2, softness=1.5)[1]) % 5) / 4000
    )
    assert keep_rates == pytest.approx(
        [(1 + math.tanh((u - 2) / (1.5 * 2**0.5))) / 2 for u in range(5)], abs=0.02
    )


def test_sampling_depends_only_on_seed_and_ids():
    examples = create_scored_examples(np.random.default_rng(0).random(200))
    shuffled = random.Random(0).sample(examples, len(examples))

    def select_ids(examples, seed):
        return [
            {examples[index].id for index in indices}
            for indices in select_phases(examples, "probabilistic", seed)
        ]

    assert select_ids(examples, 1) == select_ids(shuffled, 1) != select_ids(examples, 2)


def test_missing_score_error_suggests_name():
    with pytest.raises(UserError, match=r"'uu'.*Did you mean 'u'"):
        select_phase_indices(
            create_scored_examples([1]), CurriculumConfig(schedule="annealing", score="uu"), 0
        )


def test_coverage_tokens_follow_per_language_terciles():
    examples = create_scored_examples([0.1, 0.2, 0.3]) + create_scored_examples([0.9, 0.8, 0.7], "ta")
    assert assign_coverage_tokens(examples, "u") == [
        "<low>",
        "<medium>",
        "<high>",
        "<high>",
        "<medium>",
        "<low>",
    ]


def test_first_token_requires_earliest_position_and_entity_name():
    rows = [
        ("Asha", "hi", 7, "आशा"),
        ("Asha", "hi", 3, "आशा"),
        ("Asha", "en", 7, "Asha"),
        ("Gopal", "en", 0, "He"),
    ]
    examples = [
        Example("", entity, (), code, text=text, position=position) for entity, code, position, text in rows
    ]
    assert assign_position_tokens(examples) == ["<later>", "<first>", "<first>", "<later>"]


@pytest.mark.parametrize("zero_count", [2, 8])
def test_binary_score_gives_high_token_only_to_maximum(zero_count):
    tokens = assign_coverage_tokens(create_scored_examples([0] * zero_count + [1] * (10 - zero_count)), "u")
    assert [token == "<high>" for token in tokens] == [False] * zero_count + [True] * (10 - zero_count)


@pytest.mark.parametrize(("temperature", "expected_count"), [(1, 100), (2, 500), (3, 855)])
def test_upsampling_follows_temperature_and_drops_nothing(temperature, expected_count):
    examples = create_scored_examples(range(2500), "hi") + create_scored_examples(range(100), "ta")
    full, empty = upsample_languages(examples, [np.arange(2600), np.arange(0)], temperature, seed=0)
    repeats = np.bincount(full)
    assert (repeats[:2500] == 1).all() and np.ptp(repeats[2500:]) <= 1 and len(empty) == 0
    assert repeats[2500:].sum() == pytest.approx(expected_count, rel=0.02)


def test_row_without_position_is_first_only_in_unpositioned_article():
    def create_row(entity, position):
        return Example("", entity, (), "en", text=f"{entity} is a poet.", position=position)

    rows = [create_row("Zoya Rao", None), create_row("Zoya Rao", 2), create_row("Amit Das", None)]
    assert assign_position_tokens(rows) == ["<later>", "<first>", "<first>"]
