"""Reading and writing files, as cells that have no type yet."""
