"""The OpenAI-compatible routes for completions and chats."""
