"""Finding all the Python state that a traced call reads and writes, by watching its bytecode."""
