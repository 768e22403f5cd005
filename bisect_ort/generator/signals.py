"""Makers of Fourier transforms and their windows."""

import numpy as np

from bisect_ort.generator.draw import Draw, Made, Stored, makes


@makes("DFT")
def dft(draw: Draw) -> Made:
    draw.since(17)
    settings, length = draw.perhaps(inverse=1, onesided=1), draw.randint(2, 9)
    is_half = len(settings) == 2
    parts = 2 if is_half else 1 if "onesided" in settings else draw.randint(1, 2)
    wanted = draw.choice([None, Stored(np.int64(2 * length - draw.randint(1, 2) if is_half else length + 2))])
    return [draw.finite([draw.randint(1, 2), length, parts]), wanted], settings


@makes("STFT")
def stft(draw: Draw) -> Made:
    draw.since(17)
    window, length = draw.choice([(draw.finite([6]), None), (None, Stored(np.int64(8)))])
    signal = draw.finite([draw.randint(1, 2), draw.randint(8, 30), 1])
    return [signal, Stored(np.int64(draw.randint(1, 4))), window, length], draw.perhaps(onesided=0)
