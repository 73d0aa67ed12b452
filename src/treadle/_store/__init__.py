"""Where jobs live: one protocol, the records that cross it, and a package for each kind of store."""
