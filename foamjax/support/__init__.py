"""What any layer may need, and which knows nothing of vectors."""
