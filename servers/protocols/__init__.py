"""Wire protocols. Bytes go in and events come out; nothing here does I/O."""
