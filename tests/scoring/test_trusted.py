import json
import logging
from dataclasses import replace

import pytest
from helpers.llm_endpoint import API_KEY

from xf2t.config.scoring import TrustedTextConfig
from xf2t.errors import UserError
from xf2t.scoring.trusted import generate_trusted_examples


def create_config(llm_server, model="stop", **fields):
    """Return a config for the mock endpoint, which echoes `model` as the `finish_reason`."""
    return TrustedTextConfig(base_url=f"http://127.0.0.1:{llm_server.server_port}/v1", model=model, **fields)


def test_few_shot_prompt_has_five_same_language_texts_of_other_entities(llm_server, labeled_examples, caplog):
    caplog.set_level(logging.DEBUG)
    [generated] = generate_trusted_examples(
        [labeled_examples[1]], labeled_examples, create_config(llm_server)
    )
    assert generated == replace(labeled_examples[1], text="reply 12", scores={})
    [messages] = llm_server.requests
    assert "Hindi" in messages[0]["content"]
    assert [message["content"] for message in messages if message["role"] == "assistant"] == [
        example.text for example in labeled_examples[3:13:2]
    ]
    assert json.loads(messages[-1]["content"])["entity"] == labeled_examples[1].entity
    assert API_KEY not in caplog.text


def test_step_by_step_returns_last_reply_in_input_order(llm_server, labeled_examples):
    generated = generate_trusted_examples(
        labeled_examples[:6], [], create_config(llm_server, prompting="step-by-step")
    )
    assert [(example.id, example.text) for example in generated] == [
        (example.id, "reply 6") for example in labeled_examples[:6]
    ]
    assert len(llm_server.requests) == 18


def test_errors_give_cause_without_api_key(llm_server, labeled_examples, monkeypatch):
    with pytest.raises(UserError, match="unfinished"):
        generate_trusted_examples(
            labeled_examples[:1], labeled_examples, create_config(llm_server, model="length")
        )
    with pytest.raises(UserError, match="sample texts in 'en'"):
        generate_trusted_examples(labeled_examples[:1], [], create_config(llm_server))
    monkeypatch.setenv("OPENAI_API_KEY", "another-key")
    with pytest.raises(UserError, match="AuthenticationError") as error:
        generate_trusted_examples(labeled_examples[:1], labeled_examples, create_config(llm_server))
    assert "another-key" not in str(error.value)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(UserError, match="Set OPENAI_API_KEY"):
        generate_trusted_examples(labeled_examples[:1], labeled_examples, create_config(llm_server))
