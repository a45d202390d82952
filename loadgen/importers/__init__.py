"""Other tools' results, converted to our definitions. docs/results.md gives each formula."""
