"""Makers of Fourier transforms and their windows."""

import numpy as np

from bisect_ort.generator.draw import (
    FLOATS,
    Draw,
    Made,
    Stored,
    element_type,
    makes,
    surveys,
)


@makes("DFT")
def dft(draw: Draw) -> Made:
    draw.since(17)
    settings, length = draw.perhaps(inverse=1, onesided=1), draw.vary(draw.randint(2, 9), draw.vary(8, 16, 30, 64, 257))
    is_half = len(settings) == 2
    parts = 2 if is_half else 1 if "onesided" in settings else draw.randint(1, 2)
    longer = 2 * length - draw.randint(1, 2) if is_half else length + draw.vary(2, 0, -1)
    wanted = draw.choice([None, Stored(np.int64(longer))])
    shape = [draw.count(draw.randint(1, 2)), length, parts]
    if draw.vary(False, True):
        shape[1:-1] = [draw.count() for _ in range(draw.randint(3, 7) if draw.is_deep else draw.randint(1, 2))]
        axis = draw.randrange(1, len(shape) - 1)
        shape[axis], settings["axis"] = length, axis - len(shape) * draw.flag()
    return [draw.finite(shape, draw.dtype()), wanted], settings


@makes("STFT")
def stft(draw: Draw) -> Made:
    draw.since(17)
    size, dtype = draw.vary(8, 7, 16, 32), draw.dtype()
    frame, frame_length = draw.finite([size if draw.is_wide else 6], dtype), Stored(np.int64(size))
    window, length = draw.vary(draw.choice([(frame, None), (None, frame_length)]), (Stored(frame), frame_length))
    signal = draw.finite([draw.randint(1, 2), draw.randint(size, size + draw.vary(22, 200)), 1], dtype)
    return [signal, Stored(np.int64(draw.randint(1, 4))), window, length], draw.perhaps(onesided=0)


@surveys("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(draw: Draw) -> Made:
    settings = draw.more(periodic=[0], output_datatype=[element_type(draw.dtype(of="T2", among=FLOATS))])
    return [np.array(max(2, draw.length()), draw.dtype())], settings


@surveys("MelWeightMatrix")
def mel_weights(draw: Draw) -> Made:
    rate = draw.choice([8000, 16000])
    counts = [np.array(each, draw.dtype()) for each in (draw.choice([2, 4, 8]), draw.choice([64, 128, 400]), rate)]
    edges = [
        Stored(np.array(each, np.float32)) for each in (draw.choice([0, 20, 125]), rate * draw.choice([0.3, 0.45]))
    ]
    return [*counts, *edges], draw.more(output_datatype=[element_type(draw.dtype(of="T3", among=FLOATS))])
