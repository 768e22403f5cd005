"""Unattended use: checking many models, replaying repros, capturing from a program."""
