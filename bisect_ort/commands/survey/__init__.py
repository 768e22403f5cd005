"""`bisect-ort survey`: finds the faults of a provider with many small models, and writes them as known faults."""
