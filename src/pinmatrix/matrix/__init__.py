"""The matrix file: schema, loading and expansion into cells."""
