"""Options, exit codes and the terminal."""
