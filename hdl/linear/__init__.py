"""Units that encode and multiply blocks."""
