"""The two ways in which mlmtl fails on purpose."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Wrong input or usage (exit 2). The message names the file, the place, the cause and the fix."""


class FitError(RuntimeError):
    """A fit that diverged or could not be computed (exit 1)."""


def with_others(first: InputError, checks: Iterable[Callable[[], object]], most: int = 20) -> InputError:
    """`first` and what each check raises, as one error, so that a single run names every fault."""
    messages = dict.fromkeys(str(first).splitlines())
    for check in checks:
        try:
            check()
        except InputError as error:
            messages[str(error)] = None
    lines = list(messages)
    more = [f"… and {len(lines) - most:,} more."] if len(lines) > most else []
    return InputError("\n".join(lines[:most] + more))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice most like `word`, ignoring letter case."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.0)
    return by_folded[matches[0]] if matches else None
