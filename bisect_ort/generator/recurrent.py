"""Makers of RNN, GRU and LSTM."""

import numpy as np

from bisect_ort.generator.draw import Draw, Made, Settings, Stored, makes
from bisect_ort.graph import operator_groups as groups

_PLAIN_ACTIVATIONS = ("Tanh", "Sigmoid", "Relu", "Softsign")
_WITH_ALPHA, _WITH_BETA = ("LeakyRelu", "Elu", "ThresholdedRelu"), ("HardSigmoid", "ScaledTanh", "Affine")


def activations_of(draw: Draw, count: int, *, is_clipped: bool) -> Settings:
    """Runtimes hand out an RNN's alphas by direction, so both its directions get one activation.

    The CPU provider's Softplus overflows unless its input is clipped, which that of an LSTM's last activation is not.
    """
    plain = [*_PLAIN_ACTIVATIONS, *["Softplus"] * (is_clipped and draw.op_type != "LSTM")]
    names = draw.choices([*plain, *_WITH_ALPHA, *_WITH_BETA], k=count)
    if draw.op_type == "RNN":
        names = names[:1] * count
    else:  # without a bound on its gates, a state grows to infinity
        for first in range(0, count, 3 if draw.op_type == "LSTM" else 2):
            names[first] = draw.choice(["Sigmoid", "HardSigmoid", "HardSigmoid", "Softsign"])
    alphas = [draw.choice([0.25, 0.5]) for name in names if name not in plain]
    betas = [draw.choice([0.25, 0.5]) for name in names if name in _WITH_BETA]
    return {"activations": names, "activation_alpha": alphas, "activation_beta": betas}


@makes(*groups.RECURRENT)
def recurrent(draw: Draw) -> Made:
    gates, activations = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.op_type]
    steps, batch, width, hidden = (draw.count(draw.randint(1, 4)) for _ in range(4))
    dtype, is_lstm = draw.choice(["float32", "float32", "float16"]), draw.op_type == "LSTM"
    settings: Settings = {"hidden_size": hidden} | draw.perhaps(direction=draw.choice(["reverse", "bidirectional"]))
    directions = 1 + (settings.get("direction") == "bidirectional")
    settings |= draw.perhaps(linear_before_reset=1) if draw.op_type == "GRU" else {}
    settings["outputs"] = draw.choice([["y"], ["", "last"], ["y", "last"], ["y", "last", "cell"][: 2 + is_lstm]])
    data, state, lengths = [steps, batch, width], [directions, batch, hidden], None
    if draw.opset >= 14 and draw.random() < 0.3:
        settings["layout"], data, state = 1, [batch, steps, width], [batch, directions, hidden]
    else:
        settings |= draw.perhaps(clip=0.75) | (draw.perhaps(input_forget=1) if is_lstm else {})
        settings |= activations_of(draw, activations * directions, is_clipped="clip" in settings) if draw.flag() else {}
        lengths = draw.choice([None, draw.numpy.integers(0 if draw.may_be_empty else 1, steps + 1, batch, np.int32)])

    def optional(shape: list[int]) -> object:
        values = draw.finite(shape, dtype)
        return draw.choice([None, None, values, Stored(values), Stored(np.zeros_like(values))])

    weights = [Stored(draw.finite([directions, gates * hidden, size], dtype)) for size in (width, hidden)]
    of_lstm = [optional(state), optional([directions, 3 * hidden])] if is_lstm else []
    bias = optional([directions, 2 * gates * hidden])
    return [draw.finite(data, dtype), *weights, bias, lengths, optional(state), *of_lstm], settings
