"""What a language model is made of, how its numbers are stored, and how devices share it."""
