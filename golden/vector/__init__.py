"""The vector unit: normalisation, rotary embedding, sums and products of rows."""
