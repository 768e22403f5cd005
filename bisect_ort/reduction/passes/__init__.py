"""Each pass is a plain function of a Problem, and every edit is confirmed by a trial."""
