"""Prompts of a given length, without a tokenizer.

The words are common enough to be one token each in the usual vocabularies, and the probe measures what
the server really counts. Text is never seeded: a repeated prompt would be answered from the prefix cache.
"""

import itertools
import random
from array import array
from collections.abc import Sequence

import msgspec

from tokenplan.scenarios.workload.scripts import Message, Script, Turn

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
        self._random = random.Random()
        self._vocabulary = vocabulary
        words = self._random.choices(vocabulary, k=most_words + _SPARE_WORDS)
        self._text = "".join(f" {word}" for word in words)
        self._offsets = array("q", itertools.accumulate((len(word) + 1 for word in words), initial=0))

    def fresh(self, words: int) -> str:
        """Returns this many random words."""
        return " ".join(self._random.choices(self._vocabulary, k=words))

    def write(self, words: int) -> str:
        """Returns a prompt of this many words: a fresh opening, a cut of the text, and the ending if there is room."""
        ending = _ENDING if words >= len(_ENDING) + _FRESH_WORDS // 2 else ()
        opening_words = min(words - len(ending), _FRESH_WORDS)
        middle_words = words - opening_words - len(ending)
        first = self._random.randrange(_SPARE_WORDS)
        middle = self._text[self._offsets[first] : self._offsets[first + middle_words]]
        return " ".join((self.fresh(opening_words) + middle, *ending))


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
        self._script = script
        self._kind = kind
        self._scale = scale
        self._writer = writer
        self._texts = texts
        self._tokens = 0  # so far

    def _with_fresh_opening(self, messages: Sequence[Message]) -> list[Message]:
        """A fresh opening keeps a repeated prompt out of the cache. A system message ahead of it still gets in."""
        at = next(at for at, (role, _) in enumerate(messages) if role == "user")
        _, question = messages[at]
        opened = ("user", f"[{self._writer.fresh(_FRESH_WORDS // 2)}] {question}")
        return [*messages[:at], opened, *messages[at + 1 :]]

    def _add_first_question(self, turn: Turn) -> None:
        kind = self._kind
        if turn.text is not None:
            self._tokens += round(self._scale.overhead + _FRESH_WORDS)
            messages = self._texts[turn.text]
            self.messages += messages if kind.verbatim else self._with_fresh_opening(messages)
            return
        words = self._scale.words_for(turn.input_tokens - kind.prefix_tokens)
        if kind.prefix:
            words = max(words, _FRESH_WORDS // 2)
        self.messages.append(("user", kind.prefix + self._writer.write(words)))

    def _add_later_question(self, turn: Turn) -> None:
        template_tokens = min(self._scale.overhead, _TURN_TOKENS)
        if turn.text is not None:
            self._tokens += round(template_tokens)
            self.messages += self._texts[turn.text]
            return
        words = max(round((turn.input_tokens - template_tokens) / self._scale.per_word), 1)
        self.messages.append(("user", self._writer.write(words)))

    def next_turn(self) -> Ask:
        """Adds the next question to `messages`."""
        turn = self._script.turns[-self.turns_left]
        if self.messages:
            shared_tokens = max(self._tokens - round(self._scale.overhead), 0)
            self._add_later_question(turn)
        else:
            shared_tokens = self._kind.prefix_tokens
            self._add_first_question(turn)
        self.turns_left -= 1
        self._tokens += turn.input_tokens
        return Ask(self._tokens, turn.output_tokens, self._script.kind, shared_tokens, turn.text is not None)

    def hear(self, answer: str, tokens: int) -> None:
        self.messages.append(("assistant", answer or "."))
        self._tokens += tokens
