"""Where jobs live: one protocol, and a package for each kind of store."""
