"""Members, votes and fusion as one object that can be saved and asked."""
