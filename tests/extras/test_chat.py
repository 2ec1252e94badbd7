"""A reply is scored with the tokens that it has in the whole conversation, in each family of tokenizer."""

import pytest
import tokenizers
import transformers

from algos.plainrl_extras.chat import Chat

CORPUS = ["user assistant model system: 2+2=4 yes, the sky is blue.\n\n[INST] [/INST] no Z9?"] * 9
SPECIAL = ["<s>", "</s>", "<start>", "<end>"]
EACH = "{% for m in messages %}BODY{% endfor %}"
# The shape of a family's template, and what it writes from a reply's words up to its end token.
TEMPLATES = {
    "chatml": (EACH.replace("BODY", "<start>{{ m.role }}\n{{ m.content }}<end>{{ '\n' }}")
               + "{% if add_generation_prompt %}<start>assistant{{ '\n' }}{% endif %}", "<end>"),
    "gemma, llama 3": ("<s>" + EACH.replace("BODY", "<start>{{ m.role }}\n\n{{ m.content | trim }}<end>")
                       + "{% if add_generation_prompt %}<start>assistant{{ '\n\n' }}{% endif %}", "<end>"),
    "phi 3": (EACH.replace("BODY", "<start>{{ m.role }}\n{{ m.content }}<end>{{ '\n' }}")
              + "{% if add_generation_prompt %}<start>assistant{{ '\n' }}{% else %}</s>{% endif %}", "<end>"),
    "llama 2, mistral": ("<s>" + EACH.replace("BODY", "{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
                                              "{% else %} {{ m.content }} </s>{% endif %}"), " </s>")}
USER, REPLY = {"role": "user", "content": "2+2="}, {"role": "assistant", "content": "no"}


def chat_of(family, template=None):
    core, parts = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    core.pre_tokenizer = parts.ByteLevel(add_prefix_space=False) if family == "bytes" else parts.Metaspace(
        prepend_scheme="first")
    core.decoder = tokenizers.decoders.ByteLevel() if family == "bytes" else tokenizers.decoders.Metaspace()
    core.train_from_iterator(CORPUS, tokenizers.trainers.BpeTrainer(special_tokens=SPECIAL, show_progress=False))
    if family == "pieces":  # as SentencePiece's, it adds a first token and a space
        core.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return Chat(transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=template),
                [1])


@pytest.mark.parametrize("family", ["bytes", "pieces"])
@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("turns", [[USER], [USER, REPLY, USER]], ids=["first", "later"])
def test_a_pair_is_the_conversation_up_to_the_token_that_ends_the_reply(family, name, turns):
    template, ending = TEMPLATES[name]
    chat = chat_of(family, template)
    for reply in ("4", "yes, the sky", " blue.\n", ""):
        whole = chat.tokenizer.apply_chat_template([*turns, REPLY | {"content": reply}])["input_ids"]
        before, after = chat.pair(turns, reply)
        assert before + after == whole[:len(before + after)] and before == chat.prompt(turns)[:len(before)]
        assert "".join(chat.tokenizer.decode(after).split()) == "".join((reply + ending).split())
        assert after[-1] == chat.end_tokens[0]


@pytest.mark.parametrize("family", ["bytes", "pieces"])
def test_without_a_template_a_reply_joins_its_prompt_and_ends_once(family):
    chat = chat_of(family)
    for prompt, reply in [("2+2=", "4"), ("the sky is ", "blue."), ("the sk", "y is")]:
        before, after = chat.pair(prompt, reply)
        assert before + after == [*chat.tokenizer(prompt + reply)["input_ids"], 1]
        assert chat.pair(prompt, reply + "</s>") == (before, after)
    assert chat.pair("yes", "") == (chat.prompt("yes"), [1])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_reply_may_continue_a_turn_and_turns_join_into_the_conversation(name):
    chat = chat_of("bytes", TEMPLATES[name][0])
    before, after = chat.pair([USER, REPLY], " sky")
    assert before + after == [token for part in chat.pair([USER], "no sky") for token in part]
    assert "no" not in chat.tokenizer.decode(after)
    before, after = chat.pair([USER], "no")
    assert before + after + chat.turn(USER["content"]) == chat.prompt([USER, REPLY, USER])
