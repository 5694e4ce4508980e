"""What the analyses know about each kind of op, by `Node.rule`."""

from __future__ import annotations

from compiler_opt.export.graph.nodes import Node


def _rules(names: str) -> frozenset[str]:
    return frozenset(names.lower().split())


SOURCES = _rules("Input Const Variable Placeholder")
SHAPE_ONLY = _rules("Shape ShapeN Size Rank ZerosLike OnesLike")
ADDITIONS = _rules("Add AddV2 BiasAdd")
ELEMENTWISE = ADDITIONS | _rules(
    """Abs AddN BroadcastTo Bucketize Cast Ceil CheckNumerics ClipByValue Cos Dequantize Div
    DivNoNan Elu EnsureShape Equal Erf Exp Floor FloorDiv FloorMod Gelu Greater GreaterEqual
    IsFinite IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Logistic
    Maximum Minimum Mul Neg NotEqual Pow Quantize RealDiv Reciprocal Relu Relu6 Round Rsqrt SelectV2
    Selu Sigmoid Sign Sin Softplus Sqrt Square SquaredDifference Sub Tanh"""
)
RESHAPES = _rules("Reshape ExpandDims Squeeze")
CONCATENATIONS = _rules("ConcatV2 Concatenation")
GATHERS = _rules("Gather GatherV2 ResourceGather")
PRODUCTS = _rules("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 FullyConnected")
CONVOLUTIONS = _rules("Conv2D")
RANDOM = _rules("Multinomial RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal")
# No arithmetic to count, and any element of the result may depend on any element of an operand.
_MIXING = _rules(
    """All Any ArgMax ArgMin Assert BroadcastArgs Cumsum Enter Exit Fill If LogSoftmax LoopCond Max
    Mean Merge Min NextIteration OneHot Pack Pad Prod Range ReduceAll ReduceAny ReduceMax ReduceMin
    ReduceProd Select Slice Softmax Split SplitV StridedSlice Sum Switch Tile Transpose Unpack
    While"""
)
_KNOWN = _MIXING.union(
    SOURCES,
    SHAPE_ONLY,
    ELEMENTWISE,
    RESHAPES,
    CONCATENATIONS,
    GATHERS,
    PRODUCTS,
    CONVOLUTIONS,
    RANDOM,
)


def is_understood(node: Node) -> bool:
    return node.rule in _KNOWN
