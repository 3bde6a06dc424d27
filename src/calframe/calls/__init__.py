"""What every public call shares: its keywords, its arrays, and whether it runs now or lazily.

These are the names that every analysis needs.
"""

from calframe.calls.question import Question, table_call, table_for
from calframe.engine.executor import Executor
from calframe.engine.request import Request, Tally
from calframe.prepare.evaluation import Evaluation, evaluate
from calframe.prepare.inputs import NO_DATA, Data, Eager, Frame
from calframe.prepare.spec import Options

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
