"""The operating system, processes, threads, logging and text. It imports nothing else of Treadle's."""
