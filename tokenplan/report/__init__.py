"""Reports for people. Each is drawn from a finished document, never from live objects.

`sections/` turns a document into sentences and tables of text, and `charts/` into figures. `terminal/`, `workbook/`
and the modules here each lay those out in one format, the pages through `templates/`.
"""
