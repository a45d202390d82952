import numpy as np
import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.parity import Parity, against_answers, against_reference


def said(parity, changed, seed=0):
    """Each word is another with this chance, and from there on the answer goes its own way."""
    rng = np.random.default_rng(seed)
    gone = np.maximum.accumulate(rng.random((len(parity.asked), 40)) < changed, axis=1)
    return {one.key: " ".join(np.where(row, "other", "same")) for one, row in zip(parity.asked, gone, strict=True)}


@pytest.mark.parametrize(("changed", "verdict"), [(0, "pass"), (0.03, "pass"), (0.3, "fail"), (1, "fail")])
def test_the_figure_is_the_chance_of_another_word_whatever_follows_it(changed, verdict):
    parity = Parity()
    results = [against_reference(parity, said(parity, changed, seed), "a", said(parity, 0)) for seed in range(30)]
    assert {result.verdict for result in results} == {verdict}
    assert np.mean([result.differing_share for result in results]) == pytest.approx(changed, rel=0.12)


def test_a_model_at_the_tolerance_is_seldom_called_either_way():
    parity = Parity()
    verdicts = [against_reference(parity, said(parity, 0.1, seed), "a", said(parity, 0)).verdict for seed in range(200)]
    assert max(verdicts.count("pass"), verdicts.count("fail")) <= 14


@pytest.mark.parametrize(
    ("answer", "share"), [(" Tides  rise\nand fa", 0), ("", 1), ("Tides", 0.5), ("Tides rise but", 1 / 3)]
)
def test_spacing_and_a_cut_last_word_are_no_difference_but_silence_is(answer, share):
    parity = Parity(max_tokens=5)
    ours, theirs = ({one.key: text for one in parity.asked} for text in (answer, "Tides rise and fall"))
    assert against_reference(parity, ours, "a", theirs).differing_share == pytest.approx(share)


def test_the_users_answers_are_found_as_whole_words(tmp_path):
    (path := tmp_path / "qa.csv").write_text("Question,Answer\nq1,Paris.\nq2,4\nq3,1000\nq4,北京\nq5,3\n")
    parity = Parity(questions=path, tolerance="20%")
    texts = ["It is PARIS, of course", "14", "About 1,000 of them.", "首都是北京。", "3.5"]
    ours = {one.key: text for one, text in zip(parity.asked, texts, strict=True)}
    alone, beside = (against_answers(parity, ours, *other) for other in ((None, None), ("a", ours)))
    assert (alone.correct_share, alone.verdict, beside.verdict) == (0.6, "fail", "pass")
    assert against_answers(parity, ours, "a", dict.fromkeys(ours, "")).verdict == "unproven"


@pytest.mark.parametrize(
    ("expected", "answer", "right"),
    [("5", "-5", 0), ("3", "3/4", 0), ("A", "B is a choice", 0), ("4", "4.0", 1), ("5", "3-5", 1)],
)
def test_numbers_and_letters_are_read_as_such(tmp_path, expected, answer, right):
    (path := tmp_path / "qa.csv").write_text(f"question,answer\nq,{expected}\n")
    parity = Parity(questions=path)
    assert against_answers(parity, {parity.asked[0].key: answer}, None, None).correct_share == right


def test_a_short_answer_was_not_cut_so_its_last_word_counts():
    parity = Parity()
    ours, theirs = ({one.key: f"The total is {total}" for one in parity.asked} for total in (12, 1250))
    assert against_reference(parity, ours, "a", theirs).verdict == "fail"


def test_a_question_without_its_answer_is_refused(tmp_path):
    (path := tmp_path / "qa.csv").write_text("question,answer\nq1,a\nq2,\n")
    with pytest.raises(InputError, match=r"qa\.csv:3: answer"):
        _ = Parity(questions=path).asked
