"""One module for each vendor's API: how to write a request, and what each event of the reply means."""
