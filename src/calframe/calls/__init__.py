"""What every public call shares: its keywords, its arrays, and whether it runs now or lazily.

These are the names that every analysis needs.
"""

from calframe.calls.public import data_call
from calframe.calls.question import Question
from calframe.engine.executor import Executor
from calframe.engine.request import Request, Tally
from calframe.prepare.evaluation import Evaluation, evaluate
from calframe.prepare.inputs import NO_DATA, Data, Eager, Frame
from calframe.prepare.spec import MeanOptions, Options, Purpose

__all__ = [
    "NO_DATA",
    "Data",
    "Eager",
    "Evaluation",
    "Executor",
    "Frame",
    "MeanOptions",
    "Options",
    "Purpose",
    "Question",
    "Request",
    "Tally",
    "data_call",
    "evaluate",
]
