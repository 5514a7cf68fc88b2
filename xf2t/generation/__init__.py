"""The steps from facts to text: fact selection, sentence generation, and correction of the output."""
