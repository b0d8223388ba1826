"""Excel and OpenDocument workbooks, read as the CSV text of one sheet."""

import io

import fastexcel
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.spec import suggestion
from streamfold.streams.columns.table import shown


def sheet_as_csv(content: bytes, name: str, sheet: str | None) -> bytes:
    """Convert the sheet that is named, or else the only one that holds a table."""
    try:
        book = fastexcel.read_excel(content)
        sheet = sheet or _only_table(book, name)
        if sheet not in book.sheet_names:
            raise StreamfoldError(
                f"{name} has no sheet {shown(sheet)}.{suggestion(sheet, book.sheet_names)} "
                f"The sheets are: {', '.join(map(shown, book.sheet_names))}."
            )
        texts, numbers = (
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError:
        raise StreamfoldError(
            f"{name} is an archive, or a spreadsheet that is damaged or has a password. "
            "Unpack it, or save it again."
        ) from None
    text = io.BytesIO()
    cells = pl.DataFrame(list(map(_with_every_digit, texts, numbers)))
    cells.write_csv(text, include_header=False)
    return text.getvalue()


def _only_table(book: fastexcel.ExcelReader, name: str) -> str:
    sheets = (book.load_sheet(x, header_row=None, dtypes="string") for x in book.sheet_names)
    tables = [sheet.name for sheet in sheets if sheet.width > 1 and sheet.total_height > 1]
    if len(tables) > 1:
        raise StreamfoldError(
            f"{name} has several sheets: {', '.join(map(shown, tables))}. Choose one with --sheet."
        )
    return (tables or book.sheet_names)[0]


def _with_every_digit(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Read as text, a number is rounded to nine decimals. Read as numbers, words are lost."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, texts)
