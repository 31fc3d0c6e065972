"""Translation of documents: a reader takes the text out of a file, and the translation is put back.

skeleton          the parts of a file that stay as they are, byte for byte
translation unit  a part that is translated, such as a paragraph, a cue or a message
entry             a unit under a key, in a localisation file
inline tag        markup inside a unit, such as a link or a placeholder

To add a format, write a function from its text to a `Document`, and list it in `formats.py`.
"""
