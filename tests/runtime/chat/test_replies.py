"""The grammar and the parser together: what one lets through, the other has to read rightly."""

import json
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat.reply_format import ReplyFormat, ToolChoice
from attendant.runtime.chat.reply_parser import ReplyParser
from attendant.runtime.chat_template import ChatTokenizer, Conversation
from attendant.runtime.detokenizer import DetokenizedPrompt, IncrementalDetokenizer
from attendant.runtime.engine.grammar import UnenforceableError
from attendant.runtime.engine.request import SampledToken
from attendant.service.tasks.generation.constraints import ConstraintCompiler
from tests import chat_templates
from tests.chat_templates import TEMPLATES, TOOLS
from tests.tiny_decoders import END, sentencepiece_tokenizer

AUTO = ToolChoice(("get", "get_all"))
REQUIRED = replace(AUTO, required=True)
CITY, DAYS = '{"city": "}\\"</tool_call>é"}', '{"days": 7}'
BOTH = [("get", CITY), ("get_all", DAYS)]


def tagged(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


WRITTEN = {
    "tagged": f"{tagged(*BOTH[0])}\n{tagged(*BOTH[1])}",
    "strict": f"{tagged(*BOTH[0])}\n{tagged(*BOTH[1])}",
    "listed": f'[TOOL_CALLS][{{"name": "get", "arguments": {CITY}, "id": "abcDEF123"}}, '
    f'{{"name": "get_all", "arguments": {DAYS}, "id": "000000000"}}]',
    "special": f"[TOOL_CALLS]get[CALL_ID]abcDEF123[ARGS]{CITY}"
    f"[TOOL_CALLS]get_all[CALL_ID]000000000[ARGS]{DAYS}",
    "bare": f'{{"name": "get", "parameters": {CITY}}}',
}


class Reply:
    def __init__(self, vocabulary, name, choice, schema=None, stop=(), **variables):
        chat = ChatTokenizer(Chat(template=TEMPLATES[name], tokens={}), vocabulary)
        prompt = chat.prompt(Conversation([{"role": "user", "content": "Hi"}], TOOLS, variables))
        self.form = ReplyFormat.after(prompt, choice, schema is not None, vocabulary.special)
        self.grammar = (
            ConstraintCompiler(vocabulary, [END]).compile(schema, self.form, TOOLS).grammar
        )
        self.vocabulary, self.stop = vocabulary, stop

    def allows(self, text):
        grammar = self.grammar.copy()
        for token in self.vocabulary.encode(text, marks=False):
            # Where the bytes are forced, the mask has one token for them, but any spelling fits.
            try:
                grammar.completes_with(token)
            except UnenforceableError:
                return False
        return grammar.allowed()[END]

    def parse(self, tokens):
        empty = DetokenizedPrompt(self.vocabulary, (), None)
        detokenizer = IncrementalDetokenizer(
            self.vocabulary, (), empty, continues_prompt=True, markers=self.form.markers
        )
        parser, deltas = ReplyParser(self.form, self.stop), []
        for token in tokens:
            detokenizer.add(SampledToken(token), check_stop=True)
            parser.add(detokenizer.take_text())
            deltas.append(parser.take(is_last=False))
            if parser.stopped:
                break
        deltas.append(parser.take(is_last=True))
        parts = [call for delta in deltas for call in delta.calls]
        calls = [
            (name, "".join(part.arguments for part in parts if part.index == index))
            for index, name in enumerate(part.name for part in parts if part.name)
        ]
        return "".join(d.reasoning for d in deltas), "".join(d.content for d in deltas), calls

    def read(self, text):
        assert self.allows(text)
        return self.parse(self.vocabulary.encode(text, marks=False))

    def sample(self, rng):
        grammar, tokens = self.grammar.copy(), []
        while True:
            allowed = grammar.allowed()
            if allowed[END] and rng.random() < 0.3:
                return tokens
            if (token := int(rng.choice(np.flatnonzero(allowed)))) == END:
                return tokens
            tokens.append(token)
            if grammar.completes_with(token):
                return tokens


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A vocabulary without `<think>` or `<tool_call>`, so that tags have to be spelled."""
    built = chat_templates.tokenizer(not_special=[])
    return chat_templates.vocabulary_of(built, tmp_path_factory.mktemp("plain"))


@pytest.fixture(params=["vocabulary", "plain"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", WRITTEN)
def test_calls_are_read_in_each_syntax(either, name):
    calls = BOTH[:1] if name == "bare" else BOTH
    assert Reply(either, name, REQUIRED).read(WRITTEN[name]) == ("", "", calls)
    auto = Reply(either, name, AUTO)
    assert auto.read(WRITTEN[name]) == ("", "", calls)
    assert auto.read("Let me see.\n" + WRITTEN[name]) == ("", "Let me see.", calls)
    for text in ("", " a < b [1] \n", '{"name": "Anna"}', "<tool_c"):
        assert auto.read(text) == ("", text, [])


@pytest.mark.parametrize("name", WRITTEN)
def test_a_call_that_has_begun_is_held_to_its_schema(either, name):
    assert not Reply(either, name, AUTO).allows(WRITTEN[name].replace("city", "town"))
    assert not Reply(either, name, AUTO).allows(WRITTEN[name].partition("é")[0])
    assert not Reply(either, name, REQUIRED).allows("No.")
    assert Reply(either, name, replace(AUTO, parallel=False)).allows(WRITTEN[name]) == (
        name == "bare"
    )


@pytest.mark.parametrize("name", ["bare", "listed", "special", "tagged", "strict"])
def test_whatever_the_grammar_lets_through_is_a_call_that_fits(plain, name):
    reply, rng = Reply(plain, name, REQUIRED, enable_thinking=False), np.random.default_rng(0)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    for _ in range(8):
        _, content, calls = reply.parse(reply.sample(rng))
        assert (content, bool(calls)) == ("", True)
        for tool, arguments in calls:
            jsonschema.validate(json.loads(arguments), schemas[tool])


def test_llamas_other_openings_are_calls_too(vocabulary):
    typed = "<|python_tag|>" + WRITTEN["bare"].replace("{", '{"type": "function", ', 1)
    assert Reply(vocabulary, "bare", AUTO).read(typed) == ("", "", BOTH[:1])


def test_a_special_token_that_is_spelled_out_begins_no_call(vocabulary):
    tokens = vocabulary.encode_plain(WRITTEN["listed"])
    assert Reply(vocabulary, "listed", AUTO).parse(tokens) == ("", WRITTEN["listed"], [])


def test_sentencepiece_keeps_the_space_after_a_special_token(tmp_path):
    built = chat_templates.tokenizer(sentencepiece_tokenizer(), not_special=[])
    pieces = chat_templates.vocabulary_of(built, tmp_path)
    tokens = pieces.encode_plain(f' [{{"name": "get_all", "arguments": {DAYS}}}]')
    tokens.insert(0, built.convert_tokens_to_ids("[TOOL_CALLS]"))
    assert Reply(pieces, "spaced", AUTO).parse(tokens) == ("", "", BOTH[1:])


def test_words_after_a_call_end_the_reply(either):
    text = f"{tagged(*BOTH[0])}\nThe result is {tagged(*BOTH[1])}"
    assert Reply(either, "tagged", REQUIRED).read(text) == ("", "", BOTH[:1])


@pytest.mark.parametrize(("name", "opening"), [("tagged", "<think>\n"), ("thinking", "")])
@pytest.mark.parametrize("choice", [AUTO, REQUIRED])
def test_reasoning_comes_before_a_call_and_may_speak_of_one(either, name, opening, choice):
    thought, reply = "Should I use <tool_call> here?", Reply(either, name, choice)
    text = f"{opening}{thought}\n</think>\n\n{WRITTEN['tagged']}"
    assert reply.read(text) == (thought, "", BOTH)
    assert not reply.allows(opening + thought)


def test_reasoning_may_be_in_special_tokens(tmp_path):
    built = chat_templates.tokenizer(not_special=[])
    reply = Reply(chat_templates.vocabulary_of(built, tmp_path), "special", AUTO)
    assert reply.read("[THINK]Hm.[/THINK]" + WRITTEN["special"]) == ("Hm.", "", BOTH)
    assert reply.read("[THINK]Hm.[/THINK]Yes.") == ("Hm.", "Yes.", [])


def test_a_prompt_that_closes_the_reasoning_allows_none(vocabulary):
    text = f"<think>Hm.</think>{WRITTEN['tagged']}"
    assert not Reply(vocabulary, "tagged", REQUIRED, enable_thinking=False).allows(text)


@pytest.mark.parametrize("name", ["tagged", "bare", "listed"])
def test_a_reply_is_json_or_calls_where_both_are_asked_for(vocabulary, name):
    reply = Reply(vocabulary, name, AUTO, {"type": "object"})
    answer = '{"name": "Anna", "says": "<tool_call>"}'
    assert reply.read(answer) == ("", answer, [])
    assert reply.read(f"<think>Hm.</think>\n\n{answer}") == ("Hm.", answer, [])
    assert reply.read(WRITTEN[name])[2][0] == BOTH[0]
    assert not reply.allows("Hello")


def test_stop_strings_count_only_in_the_content(either):
    reply = Reply(either, "tagged", AUTO, stop=["\n", "city"])
    assert reply.read("<think>\na city\n</think>\n\nBig city") == ("a city", "Big ", [])
    assert reply.read(tagged(*BOTH[0])) == ("", "", BOTH[:1])
