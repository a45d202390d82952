"""Slips of the hand in YAML: what the parser refuses, and what it takes without a word for something else.

No message here quotes the file, which may hold a secret, beyond the figures of a number and a key's own name.
"""

import re
from itertools import pairwise

import yaml

_QUOTE_IT = "put the value in quotes"
# A part of the parser's complaint, and what it means to the writer.
_SYNTAX = {
    "'\\t'": "indent with spaces, not tabs",
    "undefined alias": f"* refers to an &anchor, and none above has this name; if it is text, {_QUOTE_IT}",
    "second occurrence": "two &anchors have this name",
    "another document": "--- starts a second document; keep one",
    "mapping values are not allowed": f"check the indent and the space after each key's colon, or {_QUOTE_IT}",
    "could not find expected ':'": 'expected "key: value", with a space after the colon',
    "expected ',' or '}'": f"a comma or a closing brace is missing; if a value holds : ? [ or {{, {_QUOTE_IT}",
    "expected ',' or ']'": f"a comma or a closing bracket is missing; if a value holds : ? [ or {{, {_QUOTE_IT}",
    "<block end>": "this line does not fit the block above it; check its indent, and its quotes",
    "escape": "a backslash in double quotes starts an escape; use single quotes",
    "unexpected end of stream": "a quote is never closed",
    "stream end": "a bracket or a brace is never closed",
}
_NO_COLON = re.compile(r"(?i)=|(?:key|token|secret|password)\s+\S*\d")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_DIGITS_AT_END = re.compile(r"(?<![\w.])[\d.]{0,12}\d$")
_REST_OF_NUMBER = re.compile(r"(\d{1,6})(?:\.\d+)?(?: ?[a-zA-Zµ%/. ][\w%/. ]{0,30})?")


def syntax_problem(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """Returns the line and the cause."""
    complaint = str(error.problem)
    is_never_ended = "stream" in complaint or "could not find" in complaint
    mark = error.context_mark if is_never_ended and error.context_mark else error.problem_mark
    otherwise = f"a value starts with or holds a sign that means something in YAML; {_QUOTE_IT}"
    cause = next((meaning for part, meaning in _SYNTAX.items() if part in complaint), otherwise)
    return mark.line + 1 if mark else 1, cause


def _bare(node: yaml.Node) -> str:
    """Returns a scalar that a file has without quotes, and "" for any other node."""
    is_bare = isinstance(node, yaml.ScalarNode) and node.start_mark and not node.style
    return node.value if is_bare else ""


def _comma_in_number(first: yaml.Node, second: yaml.Node, within: str) -> str | None:
    head = _DIGITS_AT_END.search(_bare(first))
    tail = _REST_OF_NUMBER.fullmatch(_bare(second))
    if not head or not tail:
        return None
    fix = f"with a decimal point, like {head[0].replace('.', '')}.{tail[1]}"
    if len(tail[1]) == 3 and head[0] != "0":
        fix = "with no separator, or with a decimal point if the comma is one"
    return f"a comma ends a value inside {within}, so the comma in {head[0]},{tail[1]} cuts it in two; write it {fix}"


def slip_in_braces(node: yaml.MappingNode, *, may_quote: bool) -> tuple[yaml.Node, str] | None:
    """Finds an entry with no value that is really the end of a number, or a key with its value stuck to it."""
    if not node.flow_style:
        return None
    before: yaml.Node = node
    for key, value in node.value:
        has_no_value = value.start_mark.index == value.end_mark.index and value.tag.endswith(":null")
        if has_no_value and (cut := _comma_in_number(before, key, "braces")):
            return key, cut if may_quote else "a comma ends a value inside braces; put the value in quotes"
        if has_no_value and ":" in _bare(key):
            name = _bare(key).partition(":")[0].split(" ")[0]
            return key, f'put a space after the colon in "{name}:"'
        if has_no_value and _NO_COLON.search(_bare(key)):
            return key, 'an entry has no colon; write each like "name: value"'
        before = value
    return None


def slip_in_brackets(node: yaml.SequenceNode) -> tuple[yaml.Node, str] | None:
    """Finds a number that a comma cuts in two. [64,128] is two numbers, and [1,5, 2,5] and [1,024] are in doubt."""
    if not node.flow_style:
        return None
    neighbours = [pair for pair in pairwise(node.value) if pair[0].end_mark.line == pair[1].start_mark.line]
    tight = [(first, second) for first, second in neighbours if second.start_mark.index == first.end_mark.index + 1]
    are_numbers = all(_NUMBER.fullmatch(_bare(item)) for item in node.value)
    for first, second in tight:
        has_leading_zero = re.match(r"0\d", _bare(second))
        is_in_doubt = are_numbers and (len(tight) < len(neighbours) or has_leading_zero)
        is_a_rule = re.search("[<≤]", _bare(first))
        if (is_in_doubt or is_a_rule) and (cut := _comma_in_number(first, second, "brackets")):
            return second, f"{cut}, or put a space between two values"
    return None
