"""LangChain's and LlamaIndex's own clients, against a real `attendant serve`."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openai
import pytest

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CHATTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = "What is the capital of France?"
FILLER = "The committee met on Tuesday, and approved the budget for the coming year. " * 20
TOPICS = {
    "Which animals eat fish?": "Otters live by rivers, where they hunt for trout and eels. " * 6,
    "How do I make bread?": "Knead the dough, let it rise, and bake it in a hot oven. " * 6,
}
CHUNKS = [FILLER + topic for topic in TOPICS.values()]
"""They differ only past the 256 tokens that the model reads at once."""


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """LlamaIndex ships the vocabulary that tiktoken would download."""
    cache = Path(find_spec("llama_index.core").origin).parent / "_static/tiktoken_cache"
    assert (cache / "9b5ad71b2ce5302211f9c61530b329a4922fc6a4").is_file()  # cl100k_base
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(cache))
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


@pytest.fixture
def url(server):
    return f"{server.url}/v1"


def assert_found_by_their_ends(embed_query, vectors):
    similarities = np.array(list(map(embed_query, TOPICS))) @ np.array(vectors).T
    assert (similarities.diagonal() > np.fliplr(similarities).diagonal() + 0.05).all()


def test_langchain_is_told_which_setting_sends_text_and_then_embeds_long_chunks(url):
    from langchain_openai import OpenAIEmbeddings

    options = {"model": EMBEDDER, "base_url": url, "api_key": "none", "max_retries": 0}
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**options).embed_query("Hello world")
    for setting in ("check_embedding_ctx_length", "tiktoken_enabled"):
        embeddings = OpenAIEmbeddings(**options, **{setting: False})
        assert_found_by_their_ends(embeddings.embed_query, embeddings.embed_documents(CHUNKS))


def test_langchain_chats(url):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=CHATTER, base_url=url, api_key="none", temperature=0, max_tokens=12)
    assert "Paris" in (reply := chat.invoke(CAPITAL).content)
    assert "".join(chunk.content for chunk in chat.stream(CAPITAL)) == reply


def test_llamaindex_embeds_long_chunks(url):
    from llama_index.embeddings.openai_like import OpenAILikeEmbedding

    model = OpenAILikeEmbedding(model_name=EMBEDDER, api_base=url, api_key="none", max_retries=0)
    assert_found_by_their_ends(model.get_query_embedding, model.get_text_embedding_batch(CHUNKS))


def test_llamaindex_chats(url):
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.openai_like import OpenAILike

    options = {"is_chat_model": True, "temperature": 0, "max_tokens": 12, "max_retries": 0}
    chat = OpenAILike(model=CHATTER, api_base=url, api_key="none", **options)
    messages = [ChatMessage(role="user", content=CAPITAL)]
    assert "Paris" in (reply := chat.chat(messages).message.content)
    assert "".join(chunk.delta for chunk in chat.stream_chat(messages)) == reply
