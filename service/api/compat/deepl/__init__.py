"""DeepL's routes, versions 2 and 3, written from its published interface."""
