"""Takes a fault from a failing model to a confirmed repro: locate, minimize, confirm."""
