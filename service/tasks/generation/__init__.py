"""The generation task: from prompts or a conversation to replies, a token at a time."""
