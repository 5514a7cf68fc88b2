"""Creation of the initial model for a training run."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from xf2t.config.model import ModelConfig
from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import (
    ExampleEncoder,
    build_placeholders,
    build_target_text,
    get_language,
    iter_tagged_fields,
)
from xf2t.models.hf_conversion import load_trimmed_pretrained
from xf2t.models.metadata import ModelMetadata
from xf2t.models.t5 import T5, T5Config
from xf2t.models.tokenizer import Tokenizer
from xf2t.runtime.packing import TokenSequences
from xf2t.text.words import fold_text, split_words
from xf2t.transliteration.name_lexicon import NameLexicon

_MAX_TOKENIZER_TEXTS = 400_000
"""More texts slow down tokenizer training without improving the vocabulary."""


def create_model(
    config: ModelConfig, examples: Sequence[Example], seed: int, uses_position_prompt: bool = False
) -> ModelBundle:
    """Return a randomly initialized model with a tokenizer trained on `examples`.

    If `config.pretrained` is set, return that checkpoint instead, with its vocabulary trimmed to `examples`.
    Set `uses_position_prompt` for a model that will generate the sentences of planned paragraphs.
    """
    name_lexicon = None if config.pretrained else NameLexicon.fit(examples, seed)
    texts = sorted(_collect_texts(examples, config, name_lexicon))
    languages = tuple(sorted(set(map(get_language, examples))))
    if config.pretrained:
        model, tokenizer = load_trimmed_pretrained(config.pretrained, list(dict.fromkeys(texts)), seed)
    else:
        sample = texts[:: -(-len(texts) // _MAX_TOKENIZER_TEXTS)]
        rare_characters = set().union(*texts).difference(*sample)
        tokenizer = Tokenizer.train(
            [*sample, *sorted(rare_characters)], config.pieces, _count_multiword_predicates(examples, config)
        )
        model = T5(_build_t5_config(config, len(tokenizer))).init_weights(seed)
    example_encoder = ExampleEncoder(tokenizer, config.script, name_lexicon)
    targets = TokenSequences.from_lists(list(map(example_encoder.encode_target, examples)))
    output_vocab_size = None
    if not config.pretrained:  # A pretrained model can copy tokens that occur in no training target.
        tokenizer, output_vocab_size = tokenizer.move_to_front(np.unique(targets.token_ids))
    metadata = ModelMetadata(
        languages=languages,
        script=config.script,
        max_length=int(np.quantile(targets.lengths, 0.999)) + 16,
        output_vocab_size=output_vocab_size,
        uses_position_prompt=uses_position_prompt,
    )
    return ModelBundle(model, tokenizer, metadata, name_lexicon)


def compute_tokenizer_statistics(
    bundle: ModelBundle, examples: Sequence[Example]
) -> dict[str, dict[str, float]]:
    """Return, per language, the tokens per word and the fraction of byte-fallback tokens in the targets."""
    counts_by_language: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        token_ids = bundle.example_encoder.encode_target(example)[:-1]
        unknown_count = len(token_ids) - int(bundle.tokenizer.is_text[token_ids].sum())
        counts_by_language[get_language(example)].update(
            tokens=len(token_ids), unknown=unknown_count, words=len(split_words(example.text or ""))
        )
    return {
        language: {
            "pieces_per_word": round(counts["tokens"] / max(counts["words"], 1), 3),
            "unknown_rate": round(counts["unknown"] / counts["tokens"], 6),
        }
        for language, counts in sorted(counts_by_language.items())
    }


def _build_t5_config(config: ModelConfig, vocab_size: int) -> T5Config:
    return T5Config(
        vocab_size=vocab_size,
        d_model=config.width,
        num_heads=config.heads,
        d_ff=config.feed_forward,
        num_layers=config.encoder_layers,
        num_decoder_layers=config.decoder_layers,
    )


def _collect_texts(
    examples: Sequence[Example], config: ModelConfig, name_lexicon: NameLexicon | None
) -> list[str]:
    """Return the source text and the target text of each example, as the tokenizer will receive them."""
    texts = []
    for example in examples:
        placeholders = build_placeholders(example, name_lexicon)
        annotated = placeholders.annotate_example(example)
        fields = [
            annotated.entity,
            *(text for fact in annotated.facts for _, text in iter_tagged_fields(fact)),
        ]
        texts += [fold_text(" ".join(fields)), build_target_text(example, config.script, placeholders)]
    return texts


def _count_multiword_predicates(examples: Sequence[Example], config: ModelConfig) -> dict[str, int]:
    """Return the counts of the most frequent multi-word predicates and qualifier names."""
    fields = (field for example in examples for fact in example.facts for field in iter_tagged_fields(fact))
    counts = Counter(fold_text(text) for tag, text in fields if tag not in ("<T>", "<QT>") and " " in text)
    return dict(counts.most_common(config.pieces // 64))
