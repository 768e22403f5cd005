"""Templates and code for people to run, with a model's text kept plain in each language."""
