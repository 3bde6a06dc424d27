"""The command line: arguments in, tables and exit codes out."""

import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError

import calframe
from calframe.cli.terminal import print_message
from calframe.io.progress import show_progress
from calframe.io.storage import remove_temporary_paths
from calframe.messages.errors import LOG, CalframeError, CalframeWarning, first_line, on_command_line, quote

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 70, 130

_HELP = """Tell whether a model's confidence can be believed.

**Examples**

```
calframe summary predictions.csv
calframe rank dumps/ --across model --id example_id
calframe report dumps/ --by model -o review.html
```

Exit codes: 0 done, 1 a gate failed, 2 bad input or usage, 70 a fault in calframe.
"""

_SECTIONS = {
    "measure": ("Measure", "summary", "curve"),
    "show": ("Show", "plot", "report"),
    "release": ("Choose and release", "rank", "compare", "gate"),
    "locate": ("Find where and when", "find-slices", "slices", "trend"),
    "improve": ("Improve", "fit", "apply", "threshold"),
    "boxes": ("Detectors and trackers", "match", "laece", "d-ece"),
    "store": ("Store", "tally"),
}
"""Each module's title in the help, and its commands."""
COMMANDS = [name for _, *names in _SECTIONS.values() for name in names]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit code."""
    if arguments is not None:
        return _run_command(arguments)
    return _run_interruptibly(partial(_run_command, sys.argv[1:]))


def _run_interruptibly(work: Callable[[], int]) -> int:
    """Run the work on another thread, since Python handles a signal only while its main thread is not inside polars."""

    def stop(number: int, _: object) -> None:
        remove_temporary_paths()
        # On a terminal, this also brings back the cursor that the progress bar hid.
        print_message("\r\x1b[?25herror" if sys.stderr and sys.stderr.isatty() else "error", "Interrupted.")
        os._exit(128 + number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), stop)
    codes: list[int] = []
    worker = threading.Thread(target=lambda: codes.append(work()), daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    return codes[0] if codes else INTERNAL_ERROR


class _NotePrinter(logging.Handler):
    """Prints each note and warning once, since several scans may give the same one."""

    def __init__(self) -> None:
        super().__init__()
        self.print_once = cache(print_message)
        self.held_back: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "repeats_heading", False):
            self.held_back.append(record.getMessage())
        else:
            self.print_once("note", record.getMessage())

    def print_held_back(self) -> None:
        for message in self.held_back:
            self.print_once("note", message)


def _run_command(arguments: Sequence[str]) -> int:
    """Run one command, printing its notes, warnings and errors, and give its exit code."""
    notes, level = _NotePrinter(), LOG.level
    LOG.addHandler(notes)
    LOG.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), show_progress(), on_command_line(arguments):
            warnings.simplefilter("always", CalframeWarning)
            warnings.showwarning = lambda message, *_, **__: notes.print_once("warning", str(message))
            return _build_app(arguments)(arguments, exit_on_error=False, print_error=False) or 0
    except UnknownOptionError as error:
        from calframe.cli.options import describe_unknown_flag

        flags = [name.strip("-").replace("-", "_") for each in error.argument_collection for name in each.names]
        print_message("error", describe_unknown_flag(error.token.keyword or error.token.value, flags))
    except CycloptsError as error:
        cause = error.__cause__ if isinstance(error.__cause__, CalframeError) else error
        print_message("error", f"{cause}{_advise_on_repeating(arguments, str(cause)) or ' See --help.'}")
    except CalframeError as error:
        notes.print_held_back()
        print_message("error", f"{error}{_advise_on_repeating(arguments, str(error))}")
    except OSError as error:
        print_message("error", first_line(error))
    except KeyboardInterrupt:
        print_message("error", "Interrupted.")
        return INTERRUPTED
    except SystemExit:
        # rich exits like this when a reader such as `head` has seen enough of the help.
        return 0
    except BaseException as error:
        # polars' panics are no Exception. None of these may look like a gate that failed.
        detail = "".join(traceback.format_exception(error)) if os.environ.get("CALFRAME_DEBUG") else ""
        fault = f"{type(error).__name__}: {first_line(error)}"
        print_message("error", f"{detail}Internal error in calframe: {fault}. CALFRAME_DEBUG=1 shows where.")
        return INTERNAL_ERROR
    finally:
        LOG.removeHandler(notes)
        LOG.setLevel(level)
    return BAD_INPUT


def _advise_on_repeating(arguments: Sequence[str], message: str) -> str:
    """Advice for `--by a b`, in which b was taken for a source. Empty if that is not what happened."""
    for flag, value, word in zip(arguments, arguments[1:], arguments[2:], strict=False):
        if flag in ("--by", "--id", "--score", "--probs", "--logits", "--label") and (
            f"matches {quote(word)}" in message or f"Tokens: [{word!r}" in message
        ):
            return f" If it is a column, repeat the option: {flag} {value} {flag} {word}"
    return ""


def _build_app(arguments: Sequence[str]) -> App:
    app = App(
        name="calframe",
        help=_HELP,
        version=lambda: calframe.__version__,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    # A run loads only its own command, which starts it sooner.
    wanted = [name for name in COMMANDS if name in arguments[:1]] or COMMANDS
    for position, (module, (title, *names)) in enumerate(_SECTIONS.items()):
        section = Group(title, sort_key=position)
        for name in (name for name in names if name in wanted):
            app.command(getattr(import_module(f"calframe.cli.{module}"), name.replace("-", "_")), name=name)
            app[name].sort_key, app[name].group = COMMANDS.index(name), (section,)
    return app
