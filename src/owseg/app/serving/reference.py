"""The page that shows the OpenAPI description. It is plain HTML, and so works offline."""

import re
from html import escape
from typing import Any

STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h3 { margin: 2rem 0 0; }
table { width: 100%; border-collapse: collapse; table-layout: fixed; }
td { padding: 0.3rem 0.5rem 0.3rem 0; border-top: 1px solid #8884; vertical-align: top; }
td:last-child { width: 50%; }
code { overflow-wrap: anywhere; }
"""

Schema = dict[str, Any]


def page(openapi: Schema) -> str:
    info = openapi["info"]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        '<link rel="stylesheet" href="docs.css">',
        f"<title>{escape(info['title'])}</title><h1>{escape(info['title'])}</h1>",
        f"<p>{_text(info['description'])}</p>",
        '<p>Client generators read <a href="openapi.json">openapi.json</a>.</p><h2>Requests</h2>',
    ]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            parts += [f"<h3><code>{method.upper()} {escape(path)}</code></h3>", _about(operation)]
    parts.append("<h2>Types</h2>")
    for name, schema in openapi["components"]["schemas"].items():
        fields = schema["properties"].items()
        parts += [
            f'<h3 id="{name}">{name}</h3><p>{_text(schema.get("description", ""))}</p>',
            _table([(f"<code>{field}</code>", each, each) for field, each in fields]),
        ]
    return "\n".join(parts)


def _about(operation: Schema) -> str:
    rows = [
        (f"<code>{each['name']}</code> in the {each['in']}", each["schema"], each)
        for each in operation.get("parameters", ())
    ]
    bodies = {"Body": operation.get("requestBody", {}), "Answer": operation["responses"]["200"]}
    for title, body in bodies.items():
        about = body if title == "Body" else {}
        rows += [(title, each["schema"], about) for each in body.get("content", {}).values()]
    return f"<p>{_text(operation['description'])}</p>{_table(rows)}"


def _table(rows: list[tuple[str, Schema, Schema]]) -> str:
    """Show rows of a title in HTML, a type, and something that may have a description."""
    cells = (
        (title, _type(kind), _text(about.get("description", ""))) for title, kind, about in rows
    )
    return f"<table>{''.join('<tr><td>' + '<td>'.join(row) for row in cells)}</table>"


def _type(schema: Schema) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(_type(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return " or ".join(f"<code>{each}</code>" for each in schema["enum"])
    if "prefixItems" in schema:
        return f"[{', '.join(map(_type, schema['prefixItems']))}]"
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return schema.get("format") or schema.get("type", "object")


def _text(markdown: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(markdown))
