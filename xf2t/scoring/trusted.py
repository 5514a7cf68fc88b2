"""Generation of trusted texts with an LLM, for corpora that have no human-checked texts."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice

import openai
from openai.types.chat import ChatCompletionMessageParam as Message

from xf2t.config.scoring import TrustedTextConfig
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.scoring.lexical import require_text
from xf2t.text.languages import find_language

_SYSTEM_PROMPT = (
    "Write encyclopedic text in {language} that states all of the facts given, and nothing else. "
    "A backward fact has the entity as its object. Reply with only what is asked for."
)
_STEP_BY_STEP_PROMPTS = (
    "Group these facts so that each group suits one sentence, in a natural order.\n{facts}",
    "Write one sentence in {language} for each group.",
    "Join the sentences into one text in {language}.",
)


def generate_trusted_examples(
    examples: Sequence[Example], shot_candidates: Sequence[Example], config: TrustedTextConfig
) -> list[Example]:
    """Return `examples` in order, each with a text that the LLM generated from its facts.

    Few-shot prompts take their demonstrations from `shot_candidates`.
    """
    if not (api_key := os.environ.get(config.key_variable)):
        raise UserError(f"Set {config.key_variable} to the LLM's API key, or to any value if it needs none.")
    with (
        openai.OpenAI(base_url=config.base_url, api_key=api_key) as client,
        ThreadPoolExecutor(config.concurrency) as pool,
    ):
        return list(
            pool.map(lambda example: _generate_example(example, shot_candidates, config, client), examples)
        )


def _generate_example(
    example: Example, shot_candidates: Sequence[Example], config: TrustedTextConfig, client: openai.OpenAI
) -> Example:
    """Return an example with the facts of `example` and the LLM's last reply as its text."""
    language = find_language(str(example.language)).name
    messages: list[Message] = [{"role": "system", "content": _SYSTEM_PROMPT.format(language=language)}]
    templates: Sequence[str] = _STEP_BY_STEP_PROMPTS
    if config.prompting == "few-shot":
        templates = ["{facts}"]
        for shot in _select_shots(example, shot_candidates, config.shots):
            messages += [
                {"role": "user", "content": _serialize_facts(shot)},
                {"role": "assistant", "content": require_text(shot)},
            ]
    for template in templates:
        prompt = template.format(facts=_serialize_facts(example), language=language)
        messages.append({"role": "user", "content": prompt})
        text = _request_completion(client, config, messages)
        messages.append({"role": "assistant", "content": text})
    return Example(
        example.id, example.entity, example.facts, example.language, example.names, example.qid, text
    )


def _select_shots(example: Example, candidates: Sequence[Example], max_count: int) -> list[Example]:
    """Return the first `max_count` `candidates` with a text in `example`'s language about another entity."""
    eligible = (
        candidate
        for candidate in candidates
        if candidate.text and candidate.language == example.language and candidate.entity != example.entity
    )
    if not (shots := list(islice(eligible, max_count))):
        raise UserError(f"A few-shot prompt needs sample texts in '{example.language}' about other entities.")
    return shots


def _serialize_facts(example: Example) -> str:
    facts = [
        {key: value for key, value in asdict(fact).items() if key != "statement"} for fact in example.facts
    ]
    return json.dumps({"entity": example.entity, "facts": facts}, ensure_ascii=False)


def _request_completion(client: openai.OpenAI, config: TrustedTextConfig, messages: list[Message]) -> str:
    """Return the LLM's reply to `messages` on one line. Raise `UserError` if it fails or is truncated."""
    try:
        choice = client.chat.completions.create(model=config.model, messages=messages).choices[0]
    except openai.APIError as error:
        # The server's message is omitted, because it may quote the API key.
        raise UserError(f"The request to the LLM '{config.model}' failed: {type(error).__name__}.") from None
    text = " ".join((choice.message.content or "").split())
    if not text or choice.finish_reason != "stop":
        raise UserError(
            f"The LLM '{config.model}' returned an empty or unfinished text "
            f"(finish_reason={choice.finish_reason})."
        )
    return text
