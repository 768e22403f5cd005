"""`--fix`: one search (`search.py`), and the proposers whose changes it judges (`by_*.py`)."""
