"""Reading images and labels from files, folders, tables and Python objects."""
