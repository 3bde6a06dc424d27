"""The command line: arguments in, tables and exit codes out."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import polars as pl
from cyclopts import App, CycloptsError, Parameter

import calframe
from calframe.cli.terminal import tell
from calframe.core.columns import first_line
from calframe.errors import LOG, CalframeError, CalframeWarning
from calframe.execution.progress import showing_progress

_HELP = """Tell whether a model's confidence can be believed.

**Examples**

```
calframe summary dumps/ --by model
calframe compare dumps/ --across model --id example_id
calframe report dumps/ --by model --on category -o review.html
```

Exit codes: 0 done, 1 a gate failed, 2 bad input or usage.
"""

_COMMANDS = (
    *("summary", "curve", "compare", "slices", "gate", "plot", "report"),
    *("match", "laece", "d-ece", "tally", "fit", "apply", "threshold"),
)


def _app(arguments: Sequence[str]) -> App:
    app = App(
        name="calframe",
        help=_HELP,
        version=lambda: calframe.__version__,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    # A run loads only its own command, which starts it sooner.
    for position, name in enumerate([name for name in _COMMANDS if name in arguments[:1]] or _COMMANDS):
        module = name.replace("-", "_")
        app.command(getattr(import_module(f"calframe.cli.{module}"), module), name=name)
        app[name].sort_key = position
    return app


class _Notes(logging.Handler):
    """Prints each note and warning once, however many passes raise it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.say("note", record.getMessage())

    def say(self, kind: str, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            tell(kind, message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.platform != "win32":
        # polars' handler restarts system calls, so Ctrl-C would not end a wait on a pipe.
        signal.siginterrupt(signal.SIGINT, True)
    notes, level = _Notes(), LOG.level
    LOG.addHandler(notes)
    LOG.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), showing_progress():
            warnings.simplefilter("always", CalframeWarning)
            warnings.showwarning = lambda message, *_, **__: notes.say("warning", str(message))
            return _app(arguments)(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        cause = error.__cause__ if isinstance(error.__cause__, CalframeError) else error
        tell("error", f"{cause} See --help.")
    except CalframeError as error:
        tell("error", str(error))
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (pl.exceptions.PolarsError, OSError) as error:
        tell("error", first_line(error))
    except KeyboardInterrupt:
        tell("error", "Interrupted.")
        return 130
    finally:
        LOG.removeHandler(notes)
        LOG.setLevel(level)
    return 2
