"""A one-line summary of the facts that fact selection omitted from a set of outputs."""

from collections import Counter
from dataclasses import dataclass, field

from xf2t.data.records import Output

_MAX_LISTED_PREDICATES = 3


@dataclass
class OmissionCounter:
    """Counts of the outputs that omit a fact, and of the omitted facts by predicate."""

    output_count: int = 0
    predicate_counts: Counter[str] = field(default_factory=Counter)

    def add(self, output: Output) -> None:
        """Count the facts in `output.left_out`."""
        self.output_count += bool(output.left_out)
        self.predicate_counts.update(output.facts[index].predicate for index in output.left_out)

    def format_summary(self) -> str | None:
        """Return the counts and the most frequent predicates as a message, or None if all counts are 0."""
        if not self.output_count:
            return None
        top_predicates = ", ".join(
            f"{name} ({count:,})" for name, count in self.predicate_counts.most_common(_MAX_LISTED_PREDICATES)
        )
        return (
            f"Left out {self.predicate_counts.total():,} fact(s) from {self.output_count:,} text(s), "
            f"as unknown to the model or past the limit; most often {top_predicates}. "
            "Each output's `left_out` lists them. See --max-facts and --all-facts."
        )
