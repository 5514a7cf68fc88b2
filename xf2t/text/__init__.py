"""Language metadata and text processing for Indic scripts: words, numbers, dates and script conversion."""
