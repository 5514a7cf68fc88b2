"""Cross-lingual word similarity, from a sentence encoder or from word alignment and phonetic embeddings."""
