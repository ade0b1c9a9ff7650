"""The command line. Each verb parses its options, calls one function and prints."""
