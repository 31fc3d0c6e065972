"""Generation, beside llama.cpp and CTranslate2."""
