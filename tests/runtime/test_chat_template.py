import pytest
import transformers

from attendant.core.errors import ChatError
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat_template import ChatTemplate

MESSAGES = [{"role": "user", "content": "<é> {{ 7 * 7 }}"}, {"role": "assistant", "content": " b "}]


def render(template):
    return ChatTemplate(Chat(template=template, tokens={"eos_token": "<|im_end|>"})).render(
        MESSAGES
    )


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}\n  {% if loop.last %}\n{{ m.content | trim }}\n  {% endif %}\n"
        "{% endfor %}\n{{ eos_token }}{{ pad_token }}",
        "{{ messages | tojson }}{{ messages[0] | tojson(indent=1) }}",
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% break %}"
        "{% endfor %}",
        "{% if tools is not none %}tools{% endif %}{{ strftime_now('%C') }}",
    ],
)
def test_templates_render_as_in_transformers(llama, template):
    assert render(template) == transformers.AutoTokenizer.from_pretrained(
        llama
    ).apply_chat_template(
        MESSAGES, chat_template=template, tokenize=False, add_generation_prompt=True
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{% if %}", "invalid"),
    ],
)
def test_a_template_can_refuse_and_cannot_reach_out(template, message):
    with pytest.raises(ChatError, match=message):
        render(template)
