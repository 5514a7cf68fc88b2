"""Record types, and the code that reads and writes them in every supported file format."""
