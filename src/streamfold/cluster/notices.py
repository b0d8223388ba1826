"""Lines for the user from below the terminal's layer."""

import sys


def tell(line: str) -> None:
    # A cause may quote a user's record, which must not reach the terminal as control codes.
    print(
        "".join(each if each.isprintable() else "?" for each in line), file=sys.stderr, flush=True
    )
