"""The SQLite store: one file, shared by the processes of one host."""
