"""Streaming readers for JSON, CSV, Excel and Parquet files."""
