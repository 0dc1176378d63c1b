"""Relations between columns that nearly every row of a table keeps, and that samples must therefore keep too."""
