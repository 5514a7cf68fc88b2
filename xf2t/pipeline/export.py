"""Post-processing of generated Parquet shards: export to other formats, and counts of omitted facts."""

from xf2t.config.data import FORMAT_SUFFIXES, OutputFormat
from xf2t.data.schema import outputs_from_table
from xf2t.data.writers import write_outputs
from xf2t.generation.omissions import OmissionCounter
from xf2t.storage.base import StoragePath

TEMPORARY_SHARDS_DIRECTORY = ".shards"
"""Holds the Parquet shards until they are exported to another format. Readers skip hidden directories."""


def export_shards(shards_directory: StoragePath, output_directory: StoragePath, format: OutputFormat) -> None:
    """Write the outputs in `shards_directory` as one file in `format` for each language, in input order."""
    for language_directory in shards_directory.glob("language=*"):
        tables = (path.read_table() for path in language_directory.glob("*.parquet"))
        output_path = output_directory / language_directory.name / f"texts{FORMAT_SUFFIXES[format]}"
        with output_path.open_atomic() as file:
            write_outputs((output for table in tables for output in outputs_from_table(table)), file, format)


def count_omissions(shards_directory: StoragePath) -> OmissionCounter:
    """Return the counts of the facts that the outputs in `shards_directory` omit."""
    counter = OmissionCounter()
    for path in shards_directory.glob("language=*/*.parquet"):
        # Reading one column first avoids deserializing the shards that omit nothing.
        if len(path.read_table(["left_out"])["left_out"].combine_chunks().flatten()):
            for output in outputs_from_table(path.read_table()):
                counter.add(output)
    return counter
