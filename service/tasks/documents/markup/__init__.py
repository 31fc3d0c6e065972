"""Readers of HTML, XML, Markdown and MDX."""
