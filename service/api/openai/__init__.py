"""The routes that OpenAI's clients call to generate."""
