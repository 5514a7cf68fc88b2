"""The join of outputs with their references by id and language, which reports every unmatched row."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from xf2t.data.records import Example, Fact, Output
from xf2t.errors import UserError

OutputPair = tuple[Output, Example]
"""An output and its reference."""
SystemTriple = tuple[Output, Output, Example]
"""The outputs of systems A and B, and their common reference."""


@dataclass(frozen=True, slots=True)
class PairedOutputs:
    """The result of joining outputs with their references."""

    by_language: dict[str, list[OutputPair]]
    """Sorted by language, then by id."""
    notes: list[str]
    """Messages for the user about the unmatched outputs and references."""

    def drop_omitted_facts(self) -> "PairedOutputs":
        """Return the pairs with the facts that fact selection omitted removed from each reference."""
        omitted_count = sum(
            len(output.left_out) for pairs in self.by_language.values() for output, _ in pairs
        )
        if not omitted_count:
            return self
        by_language = {
            language: [
                (output, _remove_facts(reference, output.omitted_facts)) for output, reference in pairs
            ]
            for language, pairs in self.by_language.items()
        }
        note = f"Not counted in faithfulness: {omitted_count:,} of the facts, which fact selection omitted."
        return PairedOutputs(by_language, [*self.notes, note])


def pair_outputs(
    outputs: Iterable[Output], references: Iterable[Example], requires_text: bool = True
) -> PairedOutputs:
    """Join `outputs` with `references` by id and language.

    Raise `UserError` for a duplicate or unknown id, for a (language, split) that only partly has outputs,
    and, with `requires_text`, for a matched reference that has no text.
    """
    outputs_by_id = _index_outputs(outputs)
    pairs: dict[tuple[str, str], OutputPair] = {}
    matched_ids = set()
    unmatched_reference_ids: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for reference in references:
        candidates = outputs_by_id.get(reference.id, {})
        if candidates:
            matched_ids.add(reference.id)
        if output := _select_output(reference, candidates):
            if (output.language, output.id) in pairs:
                raise UserError(
                    f"Two references have the id '{output.id}' in {output.language}. "
                    "Pass only the files that the outputs were generated from."
                )
            if requires_text and not reference.text:
                raise UserError(f"The reference '{reference.id}' has no 'text' to score its output against.")
            pairs[output.language, output.id] = output, reference
        else:
            unmatched_reference_ids[reference.language, reference.split].append(reference.id)

    if unknown_ids := [output_id for output_id in outputs_by_id if output_id not in matched_ids]:
        raise UserError(
            f"No reference has the id of {len(unknown_ids):,} of the outputs, such as '{unknown_ids[0]}'. "
            "Pass the files that the outputs were generated from."
        )
    if not pairs:
        raise UserError("No output is in the language of its reference.")
    for language, split in {(reference.language, reference.split) for _, reference in pairs.values()}:
        if missing_ids := unmatched_reference_ids.get((language, split)):
            raise UserError(
                f"There is no output for {len(missing_ids):,} of the references"
                f"{_format_subset(language, split)}, such as '{missing_ids[0]}'. "
                "Generate them all, or pass only the references to score."
            )

    by_language: dict[str, list[OutputPair]] = defaultdict(list)
    for (language, _), (output, reference) in sorted(pairs.items()):
        by_language[language].append((output, replace(reference, language=language)))
    unmatched_output_counts = Counter(
        language
        for output_id, languages in outputs_by_id.items()
        for language in languages
        if (language, output_id) not in pairs
    )
    notes = [
        f"Not scored: {len(ids):,}{_format_subset(*subset)}, for which nothing was generated."
        for subset, ids in unmatched_reference_ids.items()
    ]
    notes += [
        f"Not scored: {count:,} in {language}, whose references are in other languages."
        for language, count in unmatched_output_counts.items()
    ]
    return PairedOutputs(dict(by_language), sorted(notes))


def pair_two_systems(
    outputs_a: Iterable[Output],
    outputs_b: Iterable[Output],
    references: Iterable[Example],
    requires_text: bool = True,
) -> tuple[dict[str, list[SystemTriple]], list[str]]:
    """Join two systems' outputs with `references`. Return the triples by language, and the notes.

    Raise `UserError` if the systems have outputs for different references.
    """
    references = list(references)
    paired_a, paired_b = (
        pair_outputs(outputs, references, requires_text) for outputs in (outputs_a, outputs_b)
    )
    keys_a, keys_b = (
        {(language, output.id) for language, pairs in paired.by_language.items() for output, _ in pairs}
        for paired in (paired_a, paired_b)
    )
    if unmatched_keys := keys_a ^ keys_b:
        language, output_id = min(unmatched_keys)
        raise UserError(
            f"{len(unmatched_keys):,} of the outputs are from one system only, such as '{output_id}' in "
            f"{language}. Generate both from the same records, in the same languages."
        )
    triples = {
        language: [
            (output_a, output_b, reference)
            for (output_a, reference), (output_b, _) in zip(
                pairs, paired_b.by_language[language], strict=True
            )
        ]
        for language, pairs in paired_a.by_language.items()
    }
    return triples, sorted({*paired_a.notes, *paired_b.notes})


def _remove_facts(example: Example, facts: set[Fact]) -> Example:
    """Return `example` without `facts`, with its sentences' fact indices renumbered."""
    old_indices = [index for index, fact in enumerate(example.facts) if fact not in facts]
    new_indices = {old_index: new_index for new_index, old_index in enumerate(old_indices)}
    sentences = tuple(
        replace(sentence, facts=tuple(new_indices[index] for index in sentence.facts if index in new_indices))
        for sentence in example.sentences
    )
    return replace(example, facts=tuple(example.facts[index] for index in old_indices), sentences=sentences)


def _index_outputs(outputs: Iterable[Output]) -> dict[str, dict[str, Output]]:
    """Return `outputs` by id, then by language. Raise `UserError` for a duplicate, or if there are none."""
    outputs_by_id: dict[str, dict[str, Output]] = defaultdict(dict)
    for output in outputs:
        if output.language in outputs_by_id[output.id]:
            raise UserError(f"Two outputs have the id '{output.id}' in {output.language}.")
        outputs_by_id[output.id][output.language] = output
    if not outputs_by_id:
        raise UserError("There are no outputs to score.")
    return outputs_by_id


def _select_output(reference: Example, candidates: dict[str, Output]) -> Output | None:
    """Return the candidate in the language of `reference`, or the only candidate if it has no language."""
    if reference.language is None and len(candidates) > 1:
        raise UserError(
            f"The reference '{reference.id}' names no language, and has outputs in {', '.join(candidates)}. "
            "Set its 'language'."
        )
    return candidates.get(reference.language or next(iter(candidates), ""))


def _format_subset(language: str | None, split: str | None) -> str:
    """Return a message fragment such as " in hi (test)"."""
    return (f" in {language}" if language else "") + (f" ({split})" if split else "")
