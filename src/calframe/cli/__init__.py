"""The command line: arguments in, tables and exit codes out."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence

import polars as pl
from cyclopts import App, CycloptsError, Parameter

from calframe.cli.terminal import tell
from calframe.core.columns import first_line
from calframe.errors import LOG, CalframeError, CalframeWarning
from calframe.execution.progress import showing_progress

_HELP = """Tell whether a model's confidence can be believed.

Examples:

```
calframe summary dumps/ --by model
calframe compare dumps/ --across model --id example_id
calframe report dumps/ --by model --on category -o review.html
```

Exit codes: 0 done, 1 a gate failed, 2 bad input or usage.
"""

_COMMANDS = {
    "summary": "summary:summary",
    "curve": "curve:curve",
    "compare": "compare:compare",
    "slices": "slices:slices",
    "gate": "gate:gate",
    "match": "match:match",
    "laece": "laece:laece",
    "d-ece": "d_ece:d_ece",
    "plot": "plot:plot",
    "report": "report:report",
    "tally": "tally:tally",
    "fit": "fit:fit",
    "apply": "apply:apply",
    "threshold": "threshold:threshold",
}


def _version() -> str:
    from importlib.metadata import version

    return version("calframe")


def _app() -> App:
    app = App(
        name="calframe",
        help=_HELP,
        version=_version,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        result_action="return_value",
    )
    # By import path, so that a run loads only its own command.
    for position, (name, target) in enumerate(_COMMANDS.items()):
        app.command(f"calframe.cli.{target}", name=name, sort_key=position)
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
    notes, level = _Notes(), LOG.level
    LOG.addHandler(notes)
    LOG.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), showing_progress():
            warnings.simplefilter("always", CalframeWarning)
            warnings.showwarning = lambda message, *_, **__: notes.say("warning", str(message))
            return _app()(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        tell("error", f"{error} See --help.")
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
