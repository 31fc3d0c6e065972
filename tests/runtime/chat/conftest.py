import pytest

from tests import chat_templates


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return chat_templates.vocabulary_of(chat_templates.tokenizer(), tmp_path_factory.mktemp("v"))
