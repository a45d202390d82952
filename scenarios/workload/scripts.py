"""What a user is to say: a conversation of one or more turns. Light enough for the workers."""

import msgspec

Message = tuple[str, str]  # a role and its text


class Turn(msgspec.Struct, frozen=True, array_like=True, gc=False):
    input_tokens: int  # new in this turn
    output_tokens: int
    text: int | None = None  # the index of the user's own messages; else the prompt is made up


class Script(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: int
    turns: list[Turn]
