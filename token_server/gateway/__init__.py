"""What gateway rules make of an HTTP request, and what HTTP makes of a decision. No I/O."""
