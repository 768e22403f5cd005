"""The plain values that flow between the steps, and that reports are made from. Nothing is run here."""
