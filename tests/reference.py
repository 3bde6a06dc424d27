"""The API reference, from the docstrings: `python -m tests.reference > docs/api.md`."""

import inspect
import re
import textwrap

import calframe as cf

PUBLIC = {
    f"{module.__name__.replace('calframe', 'cf')}.{name}": getattr(module, name)
    for module in (cf, cf.plot, cf.arrays)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
} | {
    f"Recalibrator.{name}": getattr(cf.Recalibrator, name)
    for name in ("apply", "write", "predict", "expr", "to_sql", "save")
}
PROPERTIES = {"Recalibrator.report": cf.Recalibrator.report}

HEADING = """# API reference

Made from the docstrings by `python -m tests.reference`. [Python](python.md) says which call does what, and
[Options](options.md) what `**options` holds.
"""


def entry(name, function):
    """As it is written, without the shared options that `help` adds to each call."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(inspect.unwrap(function)).parameters.values()
        if each.name != "self"
    ]
    opening, *rest = re.split(r"\n+(\w+)\n-{3,}\n", inspect.getdoc(inspect.unwrap(function)).replace("``", "`"))
    parts = [f"## `{name}`", f"`{name}{inspect.Signature(parameters)}`", opening]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
            continue
        items = re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", body, re.M)
        lines = (f"- `{term}`: {' '.join(text.split())}".removesuffix(": ") for term, text in items)
        parts += [f"**{title}**", "\n".join(textwrap.fill(line, 130, subsequent_indent="  ") for line in lines)]
    return "\n\n".join(parts)


def reference():
    properties = (f"## `{name}`\n\n{inspect.getdoc(each).replace('``', '`')}\n" for name, each in PROPERTIES.items())
    return "\n".join([HEADING, *(entry(*each) + "\n" for each in PUBLIC.items()), *properties])


if __name__ == "__main__":
    print(reference(), end="")
