"""The `treadle` command, which starts in `main.py`. Every child imports this package, so it imports nothing itself."""
