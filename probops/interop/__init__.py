"""Other libraries' objects: how they are read, and what their labels and chunks mean."""
