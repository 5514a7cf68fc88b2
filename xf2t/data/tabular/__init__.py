"""Conversion of tables (CSV, Excel, Parquet and flat JSON) to records."""
