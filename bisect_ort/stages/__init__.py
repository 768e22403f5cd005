"""The steps of the pipeline. They join the searches to the oracle."""
