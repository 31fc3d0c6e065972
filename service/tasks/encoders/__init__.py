"""The tasks that need one forward pass: embed, classify, rerank, fill masks, find spans."""
