"""The T5 model, its tokenizer, its loss, and the directory in which they are stored."""
