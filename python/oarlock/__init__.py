"""Oarlock: build a Program from inputs and layers, and run it with an Executor."""

from oarlock import _core, datasets
from oarlock.batches import Lists
from oarlock.client import Client, Table, connect
from oarlock.errors import Error, InputError, NotFiniteError
from oarlock.executor import Executor, rank, workers
from oarlock.feeding import Feeder, Packed
from oarlock.frames import train
from oarlock.functions import (
    concat,
    dropout,
    exp,
    fm_interaction,
    log,
    logistic_loss,
    matmul,
    max,
    mean,
    pairwise_dots,
    pool,
    relu,
    reshape,
    sigmoid,
    slice,
    softmax,
    softmax_loss,
    sqrt,
    square_error_cost,
    sum,
    tanh,
    transpose,
)
from oarlock.hashing import hash
from oarlock.initializers import Normal, Param, Uniform
from oarlock.input_types import (
    InputType,
    dense_vector,
    dense_vector_sequence,
    dense_vector_sub_sequence,
    integer_value,
    integer_value_sequence,
    integer_value_sub_sequence,
    sparse_binary_vector,
    sparse_binary_vector_sequence,
    sparse_binary_vector_sub_sequence,
    sparse_float_vector,
    sparse_float_vector_sequence,
    sparse_float_vector_sub_sequence,
)
from oarlock.layers import embedding, fc, gru, gru_unit, layer_norm
from oarlock.optimizers import FTRL, SGD, Adagrad, Adam, Optimizer
from oarlock.parameters import Parameters
from oarlock.program import Program, Value
from oarlock.readers import batch, shuffle
from oarlock.serving import Model, load

__version__: str = _core.version

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "Client",
    "Error",
    "Executor",
    "Feeder",
    "InputError",
    "InputType",
    "Lists",
    "Model",
    "Normal",
    "NotFiniteError",
    "Optimizer",
    "Packed",
    "Param",
    "Parameters",
    "Program",
    "Table",
    "Uniform",
    "Value",
    "batch",
    "concat",
    "connect",
    "datasets",
    "dense_vector",
    "dense_vector_sequence",
    "dense_vector_sub_sequence",
    "dropout",
    "embedding",
    "exp",
    "fc",
    "fm_interaction",
    "gru",
    "gru_unit",
    "hash",
    "integer_value",
    "integer_value_sequence",
    "integer_value_sub_sequence",
    "layer_norm",
    "load",
    "log",
    "logistic_loss",
    "matmul",
    "max",
    "mean",
    "pairwise_dots",
    "pool",
    "rank",
    "relu",
    "reshape",
    "shuffle",
    "sigmoid",
    "slice",
    "softmax",
    "softmax_loss",
    "sparse_binary_vector",
    "sparse_binary_vector_sequence",
    "sparse_binary_vector_sub_sequence",
    "sparse_float_vector",
    "sparse_float_vector_sequence",
    "sparse_float_vector_sub_sequence",
    "sqrt",
    "square_error_cost",
    "sum",
    "tanh",
    "train",
    "transpose",
    "workers",
]
