"""The generation task: completions and chats, produced a token at a time."""
