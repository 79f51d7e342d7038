"""Results that show as a table, in a terminal and in a notebook."""

import html
from abc import ABC, abstractmethod


class Report(ABC):
    @abstractmethod
    def _tables(self) -> list[list[list[str]]]:
        """Each is rows of cells, under a row of titles."""

    @abstractmethod
    def _verdict(self) -> str: ...

    def __repr__(self) -> str:
        lines = []
        for rows in self._tables():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for name, *cells in rows:
                numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
                lines.append("  ".join([name.ljust(widths[0]), *numbers]).rstrip())
            lines.append("")
        return "\n".join([*lines[:-1], self._verdict()])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            name, *numbers = map(html.escape, cells)
            rest = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in numbers)
            return f'<tr><{tag} style="text-align:left">{name}</{tag}>{rest}</tr>'

        tables = "".join(
            f"<table>{row(titles, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"
            for titles, *rows in self._tables()
        )
        return f"{tables}<p>{html.escape(self._verdict())}</p>"
