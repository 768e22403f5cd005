"""`bisect-ort scan`: lists the known faults of a provider in models, and repairs them, without that provider."""
