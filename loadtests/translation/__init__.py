"""Translation, beside CTranslate2."""
