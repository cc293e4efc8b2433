"""The built-in extensions of a Trainer."""

__provides__ = "extensions"

from chainer_lite.training.extensions import snapshot_writers
from chainer_lite.training.extensions.averaged import WithMovingAverage
from chainer_lite.training.extensions.evaluator import Evaluator
from chainer_lite.training.extensions.graph_dump import DumpGraph, dump_graph
from chainer_lite.training.extensions.guards import FailOnNonNumber, unchain_variables
from chainer_lite.training.extensions.observations import MicroAverage, observe_lr, observe_value
from chainer_lite.training.extensions.parameter_statistics import ParameterStatistics
from chainer_lite.training.extensions.plot_report import PlotReport
from chainer_lite.training.extensions.progress_bar import ProgressBar
from chainer_lite.training.extensions.reports import LogReport, PrintReport
from chainer_lite.training.extensions.shifts import (
    CosineShift,
    ExponentialShift,
    InverseShift,
    LinearShift,
    MultistepShift,
    PolynomialShift,
    StepShift,
    WarmupShift,
)
from chainer_lite.training.extensions.snapshots import snapshot, snapshot_object
from chainer_lite.training.extensions.statistics_plot import VariableStatisticsPlot
from chainer_lite.training.extensions.tensorboard_report import TensorBoardReport

__all__ = [
    "CosineShift",
    "DumpGraph",
    "Evaluator",
    "ExponentialShift",
    "FailOnNonNumber",
    "InverseShift",
    "LinearShift",
    "LogReport",
    "MicroAverage",
    "MultistepShift",
    "ParameterStatistics",
    "PlotReport",
    "PolynomialShift",
    "PrintReport",
    "ProgressBar",
    "StepShift",
    "TensorBoardReport",
    "VariableStatisticsPlot",
    "WarmupShift",
    "WithMovingAverage",
    "dump_graph",
    "observe_lr",
    "observe_value",
    "snapshot",
    "snapshot_object",
    "snapshot_writers",
    "unchain_variables",
]
