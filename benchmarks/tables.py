"""Markdown tables, and their places in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header, rows, words=1):
    """The first `words` columns are aligned left, and the others right."""
    rule = ["---"] * words + ["---:"] * (len(header) - words)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, rule, *rows])


def write_section(page, name, text):
    """Replace what stands between <!-- name --> and <!-- /name -->."""
    path = DOCS / page
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{opening}\n{text}\n{closing}"
    new, found = re.subn(f"(?s){opening}.*?{closing}", lambda _: section, path.read_text())
    if not found:
        raise SystemExit(f"{path} has no {opening} marker.")
    path.write_text(new)
