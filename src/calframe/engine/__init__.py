"""Options and data in, checked tallies out. docs/development.md follows one call through it.

These are the names that every analysis needs.
"""

from calframe.engine.evaluation import Evaluation, evaluate
from calframe.engine.executor import Executor
from calframe.engine.inputs import NO_DATA, Data, Eager, Frame
from calframe.engine.question import Question, table_call, table_for
from calframe.engine.request import Request, Tally
from calframe.engine.spec import Options

__all__ = [
    "NO_DATA",
    "Data",
    "Eager",
    "Evaluation",
    "Executor",
    "Frame",
    "Options",
    "Question",
    "Request",
    "Tally",
    "evaluate",
    "table_call",
    "table_for",
]
