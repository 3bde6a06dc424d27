"""A gate's table as JUnit XML, which CI systems show as a test a row."""

from xml.etree import ElementTree

import polars as pl

from calframe.io.writing.documents import format_value


def junit_report(table: pl.DataFrame, key_count: int, blocks: pl.Series) -> str:
    """A gate's table, whose first `key_count` columns are keys, as XML.

    A row that `blocks` the release is a failure, and any other undecided one is skipped.
    """
    verdicts = zip(table["verdict"], blocks, strict=True)
    found = ["failure" if fails else "skipped" if verdict == "undecided" else None for verdict, fails in verdicts]
    counts = {"tests": len(found), "failures": found.count("failure"), "errors": 0, "skipped": found.count("skipped")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {"name": "calframe gate", **{k: str(n) for k, n in counts.items()}}
    )
    for row, outcome in zip(table.iter_rows(named=True), found, strict=True):
        cells = [
            f"{format_value(name)} = {format_value(value, at < key_count)}"
            for at, (name, value) in enumerate(row.items())
        ]
        case = ElementTree.SubElement(
            suite, "testcase", classname="calframe.gate", name=", ".join(cells[:key_count]) or "all rows"
        )
        if outcome:
            # Some CI systems show only the message, and others only the text.
            figures = cells[key_count:]
            ElementTree.SubElement(case, outcome, message=", ".join(figures)).text = "\n".join(figures)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
