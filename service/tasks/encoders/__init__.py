"""The tasks of models that read their input once: embed, classify, find entities, answer."""
