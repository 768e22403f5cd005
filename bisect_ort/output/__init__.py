"""The stored formats, the output folder and the reports."""
