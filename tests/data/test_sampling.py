import random

from xf2t.data.sampling import sample_groups


def sample_in_groups_of_ten(items, budget):
    groups = sample_groups(items, lambda item: str(item // 10), lambda _: 1, budget)
    return [sorted(group) for group in groups]


def test_complete_groups_fill_budget_in_any_input_order():
    items = list(range(1000))
    groups = sample_in_groups_of_ten(items, 95)
    assert list(map(len, groups)) == [10] * 9
    random.Random(0).shuffle(items)
    assert sample_in_groups_of_ten(items, 95) == groups


def test_corpus_within_budget_is_fully_sampled():
    assert sorted(item for group in sample_in_groups_of_ten(range(50), 50) for item in group) == list(
        range(50)
    )
