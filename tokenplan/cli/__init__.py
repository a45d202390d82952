"""The command line: flags in, documents and exit codes out."""
