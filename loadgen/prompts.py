"""Prompts of a given length, without a tokenizer.

The words are common enough to be one token each in the usual vocabularies, and the probe measures what
the server really counts. Text is never seeded: a repeated prompt would be answered from the prefix cache.
"""

import itertools
import random

import msgspec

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
_WORDS = _VOCABULARY.split()
# Where a server cannot be forced to the asked length, this keeps the model from stopping early.
_ENDING = ("Tell", "a", "very", "long", "story")
_FRESH_WORDS = 8
_SPARE_WORDS = 4096


class TokenScale(msgspec.Struct, frozen=True):
    """A server's count for a prompt is `overhead` (the chat template) plus `per_word` for each word."""

    overhead: float = 0
    per_word: float = 1

    def words_for(self, tokens: int) -> int:
        return max(1, round((tokens - self.overhead) / self.per_word))


class PromptWriter:
    """Cuts prompts from one text made ahead, behind a random opening, so a long prompt costs one copy."""

    def __init__(self, most_words: int) -> None:
        self._random = random.Random()
        words = self._random.choices(_WORDS, k=most_words + _SPARE_WORDS)
        self._text = "".join(f" {word}" for word in words)
        self._offsets = [0, *itertools.accumulate(len(word) + 1 for word in words)]

    def write(self, words: int) -> str:
        ending = _ENDING if words >= len(_ENDING) + _FRESH_WORDS // 2 else ()
        fresh = min(words - len(ending), _FRESH_WORDS)
        first = self._random.randrange(_SPARE_WORDS)
        middle = self._text[self._offsets[first] : self._offsets[first + words - fresh - len(ending)]]
        return " ".join((" ".join(self._random.choices(_WORDS, k=fresh)) + middle, *ending))
