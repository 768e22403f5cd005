"""Answers one question: is this the same failure?"""
