"""What calframe may know of another program's output."""

import polars as pl

from calframe.io.dataset import Dataset
from calframe.io.listing import FileSelector
from calframe.io.reader import Format, Reader
from calframe.layouts.layout import Layout, Named


class Tool(FileSelector):
    """Which of a program's files count, how to open them, and what it knows of their columns.

    Every tool is asked about every input: first by `FileSelector`'s methods, and then by these, in order. A tool leaves
    alone what is not its own. The first tool to complete the options settles them.
    """

    formats: tuple[Format, ...] = ()
    """The formats that only this tool writes."""

    def amend_readers(self, readers: list[Reader]) -> list[Reader]:
        """Add what it knows to the opened files, or leave some out."""
        return readers

    def complete_options(self, named: Named, schema: pl.Schema) -> Named | None:
        """The layout options for a table of its own, which then needs no recognition. None for any other table."""
        return None

    def select_rows(self, dataset: Dataset, named: Named) -> Dataset:
        """Leave out the files that cannot be judged under these options."""
        return dataset

    def amend_layout(self, layout: Layout, schema: pl.Schema) -> Layout:
        """Add its own checks to a layout, or warn of a reading that does not suit its columns."""
        return layout
