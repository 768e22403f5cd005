"""Decompose: Fourier transforms."""

from typing import Any

import numpy as np

from bisect_ort.graph.case import Array
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_LONGEST = 2048  # of a transform that is stored as a matrix
_FIRST_WITH_AXIS_AS_INPUT = 20


def _axis_of(site: Site) -> int:
    return site.axis(site.input(0), site.setting("axis", -2 if site.opset >= _FIRST_WITH_AXIS_AS_INPUT else 1))


def _as_pairs(values: Array, dtype: np.dtype[Any]) -> Array:
    return np.stack([values.real, values.imag], axis=-1).astype(dtype)


@rewrite("DFT", helps_with="attribute:onesided")
def mirror_the_spectrum(site: Site) -> Results:
    """Computes a one-sided inverse transform as the real part of a full one, of the mirrored input."""
    require(site.attribute("onesided") and site.attribute("inverse"), "it is no one-sided inverse transform")
    half, axis = site.input(0), _axis_of(site)
    is_odd = False
    if site.input(1):
        length = int(site.constant(site.input(1)).item())
        require(site.size(half, axis) == length // 2 + 1, "its input is padded or cut to its dft_length")
        is_odd = length % 2 == 1
    mirrored = site.op("Slice", half, starts=[-1 if is_odd else -2], ends=[0], axes=[axis], steps=[-1])
    whole = site.op("Concat", half, site.op("Mul", mirrored, np.array([1, -1], site.dtype(half))), axis=axis)
    signal = sizes.cut(site, site.again(whole, "", onesided=None)[0], -1, 0, 1)
    if isinstance(bins := sizes.sizes_of(site, half)[axis], int):
        require(bins > 1, "its input has only one bin")
        return signal
    return site.op("Slice", signal, [0], site.op("Mul", site.op("Sub", bins, 1), 2), [axis])  # one bin gives nothing


@rewrite("DFT")
def transform_as_product(site: Site) -> Results:
    """Multiplies by the matrix of a transform of fixed length."""
    site.widen_halves()
    data, axis = site.input(0), _axis_of(site)
    given, parts, is_onesided = site.size(data, axis), site.size(data, -1), site.attribute("onesided")
    length = int(site.constant(site.input(1)).item()) if site.input(1) else None
    require(0 < given <= _LONGEST and (length or 0) <= _LONGEST, f"it is empty, or longer than {_LONGEST:,}")
    units = np.kron(np.eye(given), np.array([[1], [1j]][:parts]))  # a row for each number of the input
    if site.attribute("inverse") and is_onesided:
        require(given > 1, "its input has only one bin")
        matrix = np.fft.irfft(units, length)[..., None].astype(site.dtype(data))
    else:
        spectra = (np.fft.ifft if site.attribute("inverse") else np.fft.fft)(units, length)
        matrix = _as_pairs(spectra[:, : spectra.shape[1] // 2 + 1] if is_onesided else spectra, site.dtype(data))
    rank = site.rank(data)
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    moved = sizes.transpose(site, data, order)
    batch = sizes.sizes_of(site, moved)[:-2]
    rows = sizes.reshape(site, moved, [sizes.product(site, batch), given * parts])
    result = sizes.reshape(site, site.op("MatMul", rows, matrix.reshape(len(matrix), -1)), [*batch, *matrix.shape[1:]])
    return sizes.transpose(site, result, np.argsort(order).tolist())


@rewrite("STFT")
def short_time_transform_as_convolution(site: Site) -> Results:
    """Convolves a real signal with the windowed sines and cosines."""
    site.widen_halves()
    signal, window = site.input(0), site.input(2)
    length = int(site.constant(site.input(3)).item()) if site.input(3) else site.size(window, 0)
    require(length <= _LONGEST, f"its frames are longer than {_LONGEST:,}")
    require(site.rank(signal) == 2 or site.size(signal, 2) == 1, "its signal is complex")
    spectra = (np.fft.rfft if site.attribute("onesided") else np.fft.fft)(np.eye(length))
    waves = site.value(np.ascontiguousarray(_as_pairs(spectra, site.dtype(signal)).reshape(length, 1, -1).T))
    batch, samples = sizes.sizes_of(site, signal)[:2]
    framed = site.op(
        "Conv",
        sizes.reshape(site, signal, [batch, 1, samples]),
        site.op("Mul", waves, window) if window else waves,
        strides=[int(site.constant(site.input(1)).item())],
    )
    framed = sizes.transpose(site, framed, [0, 2, 1])
    return sizes.reshape(site, framed, [*sizes.sizes_of(site, framed)[:2], spectra.shape[1], 2])
