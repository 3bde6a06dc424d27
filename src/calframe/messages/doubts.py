"""A doubt: the data can be read in several ways, and the figures depend on which."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from calframe.messages.errors import CalframeError, spell_option, warn
from calframe.messages.suggestions import Fix, current_call, suggest, takes_option


@dataclass(frozen=True)
class Doubt:
    what: str
    """What is uncertain, and why."""
    readings: Sequence[Fix]
    """The options that give each reading, likeliest first. If the rows have been read in some way, that comes last."""
    option: str
    """The option that settles it."""

    def error(self, *, try_first: bool = True) -> CalframeError:
        """The refusal, with a whole command for each reading."""
        commands = suggest(*self.readings, try_first=try_first)
        # A reading that fails may be the true one. Its command then leads to an error that says what else is wrong.
        if commands.count("\n  ") < min(2, len(self.readings)):
            commands = suggest(*self.readings, try_first=False)
        option = spell_option(self.option)
        can_be_named = takes_option(self.option) or current_call() is None
        advice = f" Settle it with {option}." if can_be_named and option not in self.what else ""
        return CalframeError(self.what + advice + commands)

    def raise_unless_named(self, given: Collection[str]) -> None:
        """Refuse, unless the option is among those `given`. The user's reading then stands, with a warning."""
        if self.option not in given:
            raise self.error()
        warn(self.what + suggest(*self.readings[:-1]))
