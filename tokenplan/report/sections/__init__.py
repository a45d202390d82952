"""The sentences and tables that every format shares."""
