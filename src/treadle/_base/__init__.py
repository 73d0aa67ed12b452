"""The operating system, processes, threads and text. It imports nothing else of Treadle's."""
