"""Tools and reasoning in a chat: how a prompt shows them, and how a reply is held and read."""
