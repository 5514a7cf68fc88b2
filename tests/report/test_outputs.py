from random import Random
from statistics import fmean

import pyarrow as pa
import pytest

from xf2t.data.records import Fact, Flag, Output, Sentence
from xf2t.data.schema import outputs_to_table
from xf2t.report import outputs as outputs_module
from xf2t.report.outputs import summarize_outputs


def create_output(number, language, *sentences, facts=1):
    return Output(str(number), language, "Entity", "Text.", sentences, (Fact("is", "thing"),) * facts)


def create_sentence(support, *kinds):
    return Sentence("Text.", (0,), support, tuple(map(Flag, kinds)))


def get_flag_kinds(item):
    return [flag.kind for subset in item.sentences for flag in subset.flags]


def get_sort_key(item):
    return -len(get_flag_kinds(item)), min(subset.support for subset in item.sentences)


def create_tables(outputs, size=50):
    return (outputs_to_table(outputs[start : start + size]) for start in range(0, len(outputs), size))


@pytest.fixture
def outputs(monkeypatch):
    monkeypatch.setattr(outputs_module, "MAX_SAMPLE_TEXTS", 60)
    monkeypatch.setattr(outputs_module, "_BATCH_BYTES", 10_000)
    random = Random(0)

    def create_random_sentence():
        return create_sentence(random.random(), *random.choices(["name", "clause"], k=random.randrange(3)))

    languages = random.choices(["hi", "ta", "or"], [30, 10, 1], k=1000)
    return [
        create_output(n, code, *(create_random_sentence() for _ in range(1 + n % 3)))
        for n, code in enumerate(languages)
    ]


def test_statistics_count_every_output(outputs):
    summary = summarize_outputs(create_tables(outputs))
    assert list(summary.languages) == ["hi", "or", "ta"]
    for language, statistics in [*summary.languages.items(), (None, summary.overall)]:
        subset = [item for item in outputs if language in (None, item.language)]
        support = [sentence.support for item in subset for sentence in item.sentences]
        assert (statistics.total, statistics.sentences) == (len(subset), len(support))
        assert statistics.flagged == sum(bool(get_flag_kinds(item)) for item in subset)
        assert statistics.flags == {
            kind: sum(kind in get_flag_kinds(item) for item in subset) for kind in statistics.flags
        }
        assert statistics.mean_support == pytest.approx(fmean(support))


def test_sample_holds_worst_of_each_language(outputs):
    sample = summarize_outputs(create_tables(outputs)).sample
    assert len(sample) == 60 and sample == sorted(sample, key=get_sort_key)
    for language in ("hi", "ta", "or"):
        worst = sorted((item for item in outputs if item.language == language), key=get_sort_key)
        assert [item for item in sample if item.language == language][:15] == worst[:15]
    assert summarize_outputs(create_tables(outputs[::-1], 333)).sample == sample


def test_rare_flag_on_well_supported_text_is_sampled(outputs):
    rare = create_output("rare", "hi", create_sentence(1.0, "script"))
    assert rare in summarize_outputs(create_tables([rare, *outputs])).sample


def test_entities_with_many_facts_shrink_sample(monkeypatch):
    monkeypatch.setattr(outputs_module, "MAX_SAMPLE_LINES", 1000)
    large = [create_output(number, "hi", create_sentence(number / 50), facts=199) for number in range(50)]
    assert summarize_outputs(create_tables(large[::-1])).sample == large[:5]


def test_memory_is_constant_in_output_count(outputs):
    allocated_bytes = []

    def stream_tables():
        for _ in range(10):
            yield from create_tables(outputs, 250)
            allocated_bytes.append(pa.total_allocated_bytes())

    summarize_outputs(stream_tables())
    assert allocated_bytes[-1] - allocated_bytes[1] < outputs_to_table(outputs).nbytes


def test_unchecked_or_empty_outputs_have_no_support():
    summary = summarize_outputs(
        create_tables([create_output(1, "hi", create_sentence(None)), create_output(2, "hi")])
    )
    assert (summary.overall.total, summary.overall.mean_support, summary.support.languages) == (2, None, {})


def test_shards_with_and_without_facts_are_read_together():
    old, new = create_output(1, "hi", create_sentence(0.1)), create_output(2, "hi", create_sentence(0.2))
    summary = summarize_outputs(
        [outputs_to_table([old]).drop_columns(["facts", "left_out"]), outputs_to_table([new])]
    )
    assert [item.facts for item in summary.sample] == [(), new.facts]
