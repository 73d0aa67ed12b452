"""Each operation on a store, written once. Python, the command line, the servers and Django all come through here."""
