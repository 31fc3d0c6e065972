"""Small chat templates with the habits of real families, and a tokenizer for them."""

from types import SimpleNamespace

from tokenizers import AddedToken

from attendant.runtime.vocabulary import Vocabulary
from tests import tiny_decoders

SPECIAL = ["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "<|python_tag|>"]
NOT_SPECIAL = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<table>"]

LISTING = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
NINE = "{% if c.id | length != 9 %}{{ raise_exception('an id has nine characters') }}{% endif %}"
ALTERNATE = (
    "{% for m in messages if m.role in ('user', 'assistant') and not m.tool_calls %}"
    "{% if (m.role == 'user') != (loop.index0 is even) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"
)


def template(calls="", before=LISTING, reply="", shown="true"):
    return (
        before + "{% for m in messages if " + shown + " %}"
        "<|im_start|>{{ m.role + '\\n' + m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}" + reply + "{% endif %}"
    )


def each_call(text, between=""):
    return (
        "{% for c in m.tool_calls %}" + text + "{% if not loop.last %}" + between + "{% endif %}"
        "{% endfor %}"
    )


TAGGED_CALLS = each_call("<tool_call>\n{{ c.function | tojson }}\n</tool_call>", "{{ '\\n' }}")
TEMPLATES = {
    # As Qwen 3's.
    "tagged": template(
        TAGGED_CALLS, reply="{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    ),
    # As QwQ's, which opens the reasoning.
    "thinking": template(TAGGED_CALLS, reply="{# </think> #}<think>\n"),
    # As Llama 3's: one call, in bare JSON.
    "bare": template(
        "{% if m.tool_calls[1:] %}{{ raise_exception('one call at a time') }}{% endif %}"
        + each_call(
            '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}'
        )
    ),
    # As Mistral Nemo's: a list with ids, and no system message after a call.
    "listed": template(
        "[TOOL_CALLS]["
        + each_call(NINE + '{{ (c.function | tojson)[:-1] }}, "id": "{{ c.id }}"}', ", ")
        + "]",
        before=ALTERNATE + LISTING,
        shown="m.role != 'system' or messages[-1].role == 'user'",
    ),
    # As Mistral 7B's, which has a space after its special token.
    "spaced": template("[TOOL_CALLS] [" + each_call("{{ c.function | tojson }}", ", ") + "]"),
    # As Mistral Small's: special tokens throughout.
    "special": template(
        each_call(
            NINE + "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}"
            "[ARGS]{{ c.function.arguments | tojson }}"
        ),
        before="{# [/THINK] #}" + ALTERNATE + LISTING,
    ),
    # As SmolLM3's: it asks for calls, and does not show them.
    "asking": template(before="{% if tools %}{{ tools | string }} Use <tool_call>.{% endif %}"),
    # As Qwen 3 Coder's: the arguments are not JSON.
    "xml": template(
        each_call(
            "<tool_call>{{ c.function.name }}{% for k, v in c.function.arguments.items() %}"
            "<{{ k }}>{{ v }}{% endfor %}</tool_call>"
        )
    ),
    # As Gemma 2's: no tools and no system role.
    "strict": template(
        before=ALTERNATE + "{% for m in messages if m.role not in ('user', 'assistant') %}"
        "{{ raise_exception('no such role') }}{% endfor %}"
    ),
}


def tokenizer(base=None, special=SPECIAL, not_special=NOT_SPECIAL):
    built = base or tiny_decoders.byte_level_tokenizer()
    built.add_tokens([AddedToken(name, normalized=False) for name in not_special])
    built.add_tokens([AddedToken(name, special=True) for name in special], special_tokens=True)
    return built


def vocabulary_of(built, folder):
    built.backend_tokenizer.save(str(folder / "tokenizer.json"))
    shape = SimpleNamespace(vocabulary=len(built), source_vocabulary=None)
    bundle = SimpleNamespace(
        manifest=SimpleNamespace(shape=shape),
        tokenizer_file=lambda target: folder / "tokenizer.json",
    )
    return Vocabulary(bundle)


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [
    tool("get", city={"type": "string", "maxLength": 24}),
    tool("get_all", days={"type": "integer", "minimum": 1, "maximum": 9}),
]
