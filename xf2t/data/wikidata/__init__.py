"""Conversion of Wikidata entities, from JSON dumps or the API, to examples."""
