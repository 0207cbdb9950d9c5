"""`samebits trace`: a digest of every op of one run, its file, and where two such runs part."""
