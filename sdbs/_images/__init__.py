"""Pictures: listing a folder of them, the Python side of `load_image`, and showing them."""
