"""A conversation with tools, in the fields that each chat protocol has for it.

Each function returns the fields that take the place of those for the conversation's plain text.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.scenarios.workload.tool_use import CALL, DEFINITIONS, RESULT, ToolCall, as_plain, read_call, read_result

_Json = dict[str, Any]

_NO_PARAMETERS = {"type": "object", "properties": {}}
_UNSIGNED = "skip_thought_signature_validator"  # what Gemini takes for the signature of a call that it did not make


@lru_cache(maxsize=256)
def _encoded(definitions: str, shape: Callable[[_Json], _Json]) -> msgspec.Raw:
    """Most prompts of a file have the same tools, so they are put in a protocol's shape once."""
    return msgspec.Raw(msgspec.json.encode(list(map(shape, msgspec.json.decode(definitions)))))


def _tools(messages: Sequence[Message], shape: Callable[[_Json], _Json]) -> _Json:
    definitions = next((text for role, text in messages if role == DEFINITIONS), None)
    return {"tools": _encoded(definitions, shape)} if definitions else {}


def _described(function: _Json) -> _Json:
    return {key: function[key] for key in ("name", "description") if function.get(key)}


def _schema(function: _Json) -> Any:
    return function.get("parameters") or _NO_PARAMETERS


def _arguments(call: ToolCall) -> _Json:
    """Returns them as the object that most protocols want, also where a model wrote something else."""
    try:
        return msgspec.json.decode(call.arguments, type=dict)
    except msgspec.DecodeError:
        return {"input": call.arguments}


def _chat(messages: Sequence[Message], of_call: Callable[[str], _Json], of_result: Callable[[str], _Json]) -> _Json:
    """Writes OpenAI's chat and those like it, where calls belong to the assistant's message before them."""
    chat: list[_Json] = []
    for role, text in messages:
        if role == CALL:
            if not chat or chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant", "content": ""})
            chat[-1].setdefault("tool_calls", []).append(of_call(text))
        elif role == RESULT:
            chat.append(of_result(text))
        elif role != DEFINITIONS:
            chat.append({"role": role, "content": text})
    return {"messages": chat} | _tools(messages, _openai_tool)


def _openai_tool(function: _Json) -> _Json:
    return {"type": "function", "function": function}


def _openai_call(text: str) -> _Json:
    call = read_call(text)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _openai_result(text: str) -> _Json:
    result = read_result(text)
    return {"role": "tool", "tool_call_id": result.id, "content": result.content}


def for_openai_chat(messages: Sequence[Message]) -> _Json:
    return _chat(messages, _openai_call, _openai_result)


def _ollama_call(text: str) -> _Json:
    call = read_call(text)
    return {"function": {"name": call.name, "arguments": _arguments(call)}}


def _ollama_result(text: str) -> _Json:
    result = read_result(text)
    return {"role": "tool", "tool_name": result.name, "content": result.content}


def for_ollama_chat(messages: Sequence[Message]) -> _Json:
    return _chat(messages, _ollama_call, _ollama_result)


def _responses_tool(function: _Json) -> _Json:
    return {"type": "function", "strict": False} | function | {"parameters": _schema(function)}


def _responses_item(role: str, text: str) -> _Json:
    if role == CALL:
        call = read_call(text)
        return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
    if role == RESULT:
        result = read_result(text)
        return {"type": "function_call_output", "call_id": result.id, "output": result.content}
    return {"role": role, "content": text}


def for_responses(messages: Sequence[Message]) -> _Json:
    items = [_responses_item(role, text) for role, text in messages if role != DEFINITIONS]
    return {"input": items} | _tools(messages, _responses_tool)


def _turns(messages: Sequence[Message], block: Callable[[str, str], _Json], key: str, model: str) -> list[_Json]:
    """Returns turns that alternate between the user and the `model`, each with a list of blocks under `key`."""
    said = [(role, text) for role, text in messages if role not in (DEFINITIONS, "system") and text]
    by_speaker = itertools.groupby(said, lambda message: model if message[0] in ("assistant", CALL) else "user")
    return [{"role": speaker, key: [block(*message) for message in turn]} for speaker, turn in by_speaker]


def _anthropic_tool(function: _Json) -> _Json:
    return _described(function) | {"input_schema": _schema(function)}


def _anthropic_block(role: str, text: str) -> _Json:
    if role == CALL:
        call = read_call(text)
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": _arguments(call)}
    if role == RESULT:
        result = read_result(text)
        return {"type": "tool_result", "tool_use_id": result.id, "content": result.content}
    return {"type": "text", "text": text}


def for_anthropic(messages: Sequence[Message]) -> _Json:
    return {"messages": _turns(messages, _anthropic_block, "content", "assistant")} | _tools(messages, _anthropic_tool)


def _bedrock_tool(function: _Json) -> _Json:
    return {"toolSpec": _described(function) | {"inputSchema": {"json": _schema(function)}}}


def _bedrock_block(role: str, text: str) -> _Json:
    if role == CALL:
        call = read_call(text)
        return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": _arguments(call)}}
    if role == RESULT:
        result = read_result(text)
        return {"toolResult": {"toolUseId": result.id, "content": [{"text": result.content}]}}
    return {"text": text}


def for_bedrock(messages: Sequence[Message]) -> _Json:
    tools = _tools(messages, _bedrock_tool)
    if not tools:  # it refuses calls and results without their definitions
        return {"messages": _turns(as_plain(messages), _bedrock_block, "content", "assistant")}
    return {"messages": _turns(messages, _bedrock_block, "content", "assistant"), "toolConfig": tools}


def _gemini_tool(function: _Json) -> _Json:
    return _described(function) | {"parametersJsonSchema": _schema(function)}


def _gemini_part(role: str, text: str) -> _Json:
    if role == CALL:
        call = read_call(text)
        return {"functionCall": {"name": call.name, "args": _arguments(call)}, "thoughtSignature": _UNSIGNED}
    if role == RESULT:
        result = read_result(text)
        return {"functionResponse": {"name": result.name, "response": {"output": result.content}}}
    return {"text": text}


def for_gemini(messages: Sequence[Message]) -> _Json:
    fields: _Json = {"contents": _turns(messages, _gemini_part, "parts", "model")}
    if tools := _tools(messages, _gemini_tool):
        fields["tools"] = [{"functionDeclarations": tools["tools"]}]
    return fields
