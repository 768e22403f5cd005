"""The stored formats, the output folder and the reports. These read facts, and no step imports them."""
