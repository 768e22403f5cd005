"""`bisect-ort check`: many models, unattended."""
