"""Groups of operators that rewrites, proofs and variations treat alike."""

REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
)
SEARCHES = ("ArgMax", "ArgMin")
SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
TRANSFORMS = ("DFT", "STFT")
RECURRENT = ("RNN", "GRU", "LSTM")
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
POOLS = ("MaxPool", "AveragePool", "LpPool")
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
# Element by element, with inputs that are broadcast against each other.
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Where", "PRelu", *COMPARISONS),
    *("And", "Or", "Xor", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
# Element by element on their first input.
POINTWISE = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Not", "BitwiseNot"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf"),
    *("Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Shrink", "Clip", "Cast"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "Swish"),
)
# Each element of the result is an element of an input, so any type that holds those serves.
SELECTING = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad", "Slice", "Split"),
    *("Concat", "Gather", "GatherElements", "GatherND", "Where", "Trilu", "DepthToSpace", "SpaceToDepth", "Compress"),
    *("ReverseSequence", "Max", "Min", "Clip", "Relu", "MaxPool", "ReduceMax", "ReduceMin", "TopK"),
)
FIRST_WITH_ONE_SOFTMAX_AXIS = 13  # before, all axes from `axis` on count as one
FIRST_WITH_NUMPY_BROADCASTING = 7
EXACT_ON_INTEGERS = (*SELECTING, *SEARCHES, *COMPARISONS, "Sign", "NonZero")
INTEGER_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod", "Abs", "Neg", "CumSum")  # kernels saturate a ReduceSum
# From these opsets on, an operator means something else with the same inputs and attributes.
REDEFINED_IN = {
    **dict.fromkeys(SOFTMAXES, FIRST_WITH_ONE_SOFTMAX_AXIS),
    "Concat": 4,
    "Tile": 6,
    "PRelu": 7,
    "Scan": 9,
    "Resize": 11,
    "RoiAlign": 16,
    "GridSample": 20,
    "DFT": 20,
    "GroupNormalization": 21,
}
# Of ONNX Runtime's own operators: for the position of each zero point, those of its integers and its scale.
ZERO_POINTS = {
    "com.microsoft.MatMulIntegerToFloat": {4: (0, 2), 5: (1, 3)},
    "com.microsoft.DynamicQuantizeMatMul": {3: (1, 2)},
    "com.microsoft.QAttention": {6: (0, 3), 7: (1, 4)},
}
