"""Prompts of a given length, without a tokenizer.

The words are common enough to be one token each in the usual vocabularies, and the probe measures what
the server really counts. Text is never seeded: a repeated prompt would be answered from the prefix cache.
"""

import itertools
import random
from array import array
from collections.abc import Sequence

import msgspec

from tokenplan.scenarios.workload.scripts import Message, Script

_VOCABULARY = """
time year people way day man thing woman life child world school state family student group country problem hand
part place case week company system program question work government number night point home water room mother area
money story fact month lot right study book eye job word business issue side kind head house service friend father
power hour game line end member law car city community name team minute idea body information back parent face level
office door health person art war history party result change morning reason research girl moment air teacher force
education foot boy age policy music market sense nation plan college interest experience effect class control care
field development role effort rate heart show leader light voice wife mind price report decision son view town road
arm difference value building action model season society tax director position player record paper space ground form
event matter center couple site project activity star table need court oil situation cost industry figure street image
phone data picture practice piece land product doctor wall patient worker news test movie north love support step baby
computer type attention film tree source hair window evidence population truth song river garden green blue small large
"""
WORDS = _VOCABULARY.split()
# Where a server cannot be forced to the asked length, this keeps the model from stopping early.
_ENDING = ("Tell", "a", "very", "long", "story")
_FRESH_WORDS = 8
_SPARE_WORDS = 4096
_TURN_TOKENS = 10  # what a usual chat template puts around one more question and its answer


class TokenScale(msgspec.Struct, frozen=True):
    """A server's count for a prompt is `overhead` (the chat template) plus `per_word` for each word."""

    overhead: float = 0
    per_word: float = 1
    words: tuple[str, ...] = tuple(WORDS)  # with a tokenizer, only those that it makes one token

    def words_for(self, tokens: int) -> int:
        return max(1, round((tokens - self.overhead) / self.per_word))


class Kind(msgspec.Struct, frozen=True):
    """How one class of a workload is spoken."""

    prefix: str = ""  # the same for every worker and stage of a run
    prefix_tokens: int = 0
    think_s: float = 0
    verbatim: bool = False


class PromptWriter:
    """Cuts prompts from one text made ahead, behind a random opening, so a long prompt costs one copy."""

    def __init__(self, most_words: int, vocabulary: Sequence[str] = WORDS) -> None:
        self._random, self._vocabulary = random.Random(), vocabulary
        words = self._random.choices(vocabulary, k=most_words + _SPARE_WORDS)
        self._text = "".join(f" {word}" for word in words)
        self._offsets = array("q", itertools.accumulate((len(word) + 1 for word in words), initial=0))

    def fresh(self, words: int) -> str:
        return " ".join(self._random.choices(self._vocabulary, k=words))

    def write(self, words: int) -> str:
        ending = _ENDING if words >= len(_ENDING) + _FRESH_WORDS // 2 else ()
        fresh = min(words - len(ending), _FRESH_WORDS)
        first = self._random.randrange(_SPARE_WORDS)
        middle = self._text[self._offsets[first] : self._offsets[first + words - fresh - len(ending)]]
        return " ".join((self.fresh(fresh) + middle, *ending))


class Ask(msgspec.Struct, frozen=True, gc=False):
    """What a request asked for, as its record will say."""

    input_tokens: int
    output_tokens: int
    kind: int = 0
    shared_tokens: int = 0
    own_prompt: bool = False


class Conversation:
    """A script being played: each turn carries all that was said before it."""

    def __init__(
        self, script: Script, kind: Kind, scale: TokenScale, writer: PromptWriter, texts: Sequence[Sequence[Message]]
    ) -> None:
        self.think_s = kind.think_s
        self.turns_left = len(script.turns)
        self.messages: list[Message] = []
        self._script, self._kind, self._scale, self._writer, self._texts = script, kind, scale, writer, texts
        self._tokens = 0  # so far

    def _own(self, messages: Sequence[Message]) -> list[Message]:
        """A fresh opening keeps a repeated prompt out of the cache. A system message ahead of it still gets in."""
        if self.messages or self._kind.verbatim:
            return list(messages)
        at = next(at for at, (role, _) in enumerate(messages) if role == "user")
        opened = ("user", f"[{self._writer.fresh(_FRESH_WORDS // 2)}] {messages[at][1]}")
        return [*messages[:at], opened, *messages[at + 1 :]]

    def next_turn(self) -> Ask:
        """Add the next question to `messages`."""
        turn, kind, scale = self._script.turns[-self.turns_left], self._kind, self._scale
        shared = max(self._tokens - round(scale.overhead), 0) if self.messages else kind.prefix_tokens
        if turn.text is not None:
            self._tokens += round(min(scale.overhead, _TURN_TOKENS) if self.messages else scale.overhead + _FRESH_WORDS)
            self.messages += self._own(self._texts[turn.text])
        elif self.messages:
            around = min(scale.overhead, _TURN_TOKENS)
            self.messages.append(
                ("user", self._writer.write(max(round((turn.input_tokens - around) / scale.per_word), 1)))
            )
        else:
            words = max(scale.words_for(turn.input_tokens - kind.prefix_tokens), _FRESH_WORDS // 2 * bool(kind.prefix))
            self.messages.append(("user", kind.prefix + self._writer.write(words)))
        self.turns_left -= 1
        self._tokens += turn.input_tokens
        return Ask(self._tokens, turn.output_tokens, self._script.kind, shared, turn.text is not None)

    def hear(self, answer: str, tokens: int) -> None:
        self.messages.append(("assistant", answer or "."))
        self._tokens += tokens
