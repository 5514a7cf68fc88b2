"""A seeded corpus about fictional people, for first runs and tests. It does not measure model quality."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import cycle, product
from random import Random
from typing import Any

import yaml

from xf2t.data.records import Example, Fact
from xf2t.text.scripts import restore

DEFAULT_ENTITY_COUNT = 1200
DEFAULT_NOISE = 0.2

# The section of each sentence kind, in article order.
_SECTIONS = {
    "introduction": "introduction",
    "birthplace": "early life",
    "education": "early life",
    "office": "career",
    "novel": "career",
    "award": "career",
}
_SPLIT_CYCLE = ("train", "test", "validation", *["train"] * 37)
# Many entities in a few languages each make a model learn to copy. With few entities, it memorizes.
_LANGUAGES_PER_TRAINING_ENTITY = 3
_HELD_OUT_NAME_COUNT = 32


@dataclass(frozen=True, slots=True)
class _Event:
    """The content of one sentence. Each `kind` uses a subset of the fields."""

    kind: str
    day: int
    month: int
    year: int
    end_year: int
    occupation: int
    town: str
    title: str
    raised_in: str | None = None


class _SentenceRenderer:
    """Renders names and events in one language from templates."""

    def __init__(self, language: str) -> None:
        vocabulary = _load_vocabulary()
        self._templates = vocabulary["languages"][language]
        self.months = self._templates["months"].split(", ")
        self.occupations = self._templates["occupations"].split(", ")
        self._digits = str.maketrans("0123456789", self._templates.get("digits", "0123456789"))
        self._spellings = {
            english: english if language == "en" else restore(devanagari, language, "devanagari")
            for pool in ("given_names", "surnames", "towns", "titles")
            for english, devanagari in vocabulary[pool].items()
        }

    def render_name(self, english: str) -> str:
        """Return the name `english` in this language's script."""
        return " ".join(self._spellings[word] for word in english.split())

    def render_sentence(self, entity: str, event: _Event) -> str:
        """Return the sentence that describes `event` for `entity`."""
        text = self._templates[event.kind].format(
            name=self.render_name(entity),
            day=str(event.day).translate(self._digits),
            month=self.months[event.month],
            year=str(event.year).translate(self._digits),
            end=str(event.end_year).translate(self._digits),
            occupation=self.occupations[event.occupation],
            town=self._spellings[event.town],
            title=self._spellings[event.title],
        )
        if event.raised_in:
            return f"{self._templates['aside'].format(town=self._spellings[event.raised_in])} {text}"
        return text


def synthetic_corpus(
    entities: int = DEFAULT_ENTITY_COUNT, seed: int = 0, noise: float = DEFAULT_NOISE
) -> list[Example]:
    """Return sentence examples about `entities` fictional people, split by entity.

    One entity in 40 is in validation and one in test, in all 12 languages. The fraction `noise` of the
    training sentences has an unsupported clause or a wrong year, and `scores["planted_noise"]` of 1.
    """
    random = Random(seed)
    renderers = {
        language: _SentenceRenderer(language) for language in sorted(_load_vocabulary()["languages"])
    }
    english = renderers["en"]
    rows = list(_generate_examples(entities, renderers, random))
    train_indices = [index for index, (example, _) in enumerate(rows) if example.split == "train"]
    noisy_indices = set(random.sample(train_indices, round(noise * len(train_indices))))
    corpus = []
    for index, (example, event) in enumerate(rows):
        rendered_event = _add_noise(event, random) if index in noisy_indices else event
        assert example.language
        corpus.append(
            replace(
                example,
                text=renderers[example.language].render_sentence(example.entity, rendered_event),
                translation=english.render_sentence(example.entity, rendered_event),
                scores={"planted_noise": float(index in noisy_indices)},
            )
        )
    return corpus


@cache
def _load_vocabulary() -> dict[str, Any]:
    text = files(__package__).joinpath("synthetic.yaml").read_text(encoding="utf-8")
    return yaml.safe_load(unicodedata.normalize("NFC", text))


def _generate_examples(
    entities: int, renderers: dict[str, _SentenceRenderer], random: Random
) -> Iterator[tuple[Example, _Event]]:
    """Yield each example without its text, and the event that the text must describe."""
    names = _assign_names_to_splits(random)
    language_cycle = cycle(renderers)
    for number, split in zip(range(1, entities + 1), cycle(_SPLIT_CYCLE)):
        qid, entity = f"S{number}", next(names[split])
        spellings = {language: renderer.render_name(entity) for language, renderer in renderers.items()}
        events = [(event, _build_facts(event, renderers["en"])) for event in _sample_events(random)]
        is_training = split == "train"
        for language in (
            [next(language_cycle) for _ in range(_LANGUAGES_PER_TRAINING_ENTITY)]
            if is_training
            else renderers
        ):
            for position, (event, facts) in enumerate(events):
                example = Example(
                    id=f"{qid}-{language}-{position}",
                    entity=entity,
                    facts=facts,
                    language=language,
                    names=spellings,
                    qid=qid,
                    section=_SECTIONS[event.kind],
                    position=position,
                    split=split,
                )
                yield example, event


def _assign_names_to_splits(random: Random) -> dict[str, Iterator[str]]:
    """Return an endless iterator of full names for each split.

    Held-out names are unseen pairs of seen words.
    """
    names = [
        " ".join(pair) for pair in product(_load_vocabulary()["given_names"], _load_vocabulary()["surnames"])
    ]
    random.shuffle(names)
    return {
        "test": cycle(names[:_HELD_OUT_NAME_COUNT]),
        "validation": cycle(names[_HELD_OUT_NAME_COUNT : 2 * _HELD_OUT_NAME_COUNT]),
        "train": cycle(names[2 * _HELD_OUT_NAME_COUNT :]),
    }


def _sample_events(random: Random) -> Iterator[_Event]:
    birth_year = random.randint(1930, 1979)
    for kind in _SECTIONS:
        if kind == "introduction" or random.random() < 0.5:
            year = birth_year if kind == "introduction" else birth_year + random.randint(25, 40)
            yield _Event(
                kind,
                day=random.randint(1, 28),
                month=random.randrange(12),
                year=year,
                end_year=year + random.randint(1, 6),
                occupation=random.randrange(6),
                town=random.choice(list(_load_vocabulary()["towns"])),
                title=random.choice(list(_load_vocabulary()["titles"])),
            )


def _build_facts(event: _Event, english: _SentenceRenderer) -> tuple[Fact, ...]:
    match event.kind:
        case "introduction":
            return (
                Fact("date of birth", f"{event.day:02} {english.months[event.month]} {event.year}"),
                Fact("occupation", english.occupations[event.occupation]),
            )
        case "birthplace":
            return (Fact("place of birth", event.town),)
        case "education":
            return (Fact("educated at", f"{event.town} University"),)
        case "office":
            term = (("start time", str(event.year)), ("end time", str(event.end_year)))
            return (Fact("position held", f"Mayor of {event.town}", term),)
        case "novel":
            return (Fact("author", event.title, backward=True),)
        case _:
            return (Fact("award received", f"{event.title} Prize", (("point in time", str(event.year)),)),)


def _add_noise(event: _Event, random: Random) -> _Event:
    """Return `event` with a wrong year or an unsupported clause."""
    if event.kind in ("introduction", "office", "award") and random.random() < 0.5:
        return replace(event, year=event.year - random.randint(1, 20))
    return replace(
        event, raised_in=random.choice([town for town in _load_vocabulary()["towns"] if town != event.town])
    )
