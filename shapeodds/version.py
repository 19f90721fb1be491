__version__ = "0.2.0"

FORMAT_VERSION = 2
"""Of result folders, and of results in scenes. All earlier ones are read too."""
