"""Charts as image files."""

from pathlib import Path
from typing import Any

from calframe.errors import missing_extra

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def write_image(specification: dict[str, Any], path: Path) -> None:
    try:
        import vl_convert
    except ImportError as error:
        raise missing_extra("Saving a chart", "plot") from error
    if path.suffix == ".svg":
        path.write_text(vl_convert.vegalite_to_svg(specification), encoding="utf-8")
    elif path.suffix == ".pdf":
        path.write_bytes(vl_convert.vegalite_to_pdf(specification))
    else:
        path.write_bytes(vl_convert.vegalite_to_png(specification, ppi=200))
