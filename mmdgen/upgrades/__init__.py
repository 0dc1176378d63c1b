"""All that exists only for files and runs of older versions. Those had no ``kind``, so this code knows the kinds."""
