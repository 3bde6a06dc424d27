"""The table of tools, and listing and opening files with their help."""

from collections.abc import Sequence

from calframe.io.dataset import Dataset
from calframe.io.formats import open_readers
from calframe.io.listing import list_files
from calframe.io.storage import File
from calframe.tools.delta import Delta
from calframe.tools.hugging_face import HuggingFace
from calframe.tools.lm_eval.tool import LmEval
from calframe.tools.spark import Spark

TOOLS = (Spark(), Delta(), HuggingFace(), LmEval())


def list_data_files(sources: Sequence[str], encoding: str | None = None) -> list[File]:
    return list_files(sources, encoding, TOOLS)


def open_files(files: Sequence[File]) -> Dataset:
    readers = open_readers(files, [file_format for tool in TOOLS for file_format in tool.formats])
    for tool in TOOLS:
        readers = tool.amend_readers(readers)
    return Dataset.of(readers)
