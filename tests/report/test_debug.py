import re

import numpy as np
import pytest

import fuser
from tests.support.running import normal

SIGNS = {"propagation": "propagate from", "segments": "= exp(x)", "loops": "load x", "source": "define "}


def call():
    return fuser.jit(lambda x: np.exp(x) + 1)(normal(100))


@pytest.mark.parametrize("words", ["", *SIGNS, "loops, segments"])
def test_just_the_named_stages_go_to_standard_error(words, monkeypatch, capsys):
    monkeypatch.setenv("FUSER_DEBUG", words)
    call()
    out, err = capsys.readouterr()
    assert not out
    assert set(re.findall(r"== fuser: (\w+) ==", err)) == set(re.findall(r"\w+", words))
    assert all((sign in err) == (word in words) for word, sign in SIGNS.items())


def test_an_unknown_word_lists_the_valid_ones(monkeypatch):
    monkeypatch.setenv("FUSER_DEBUG", "loops,sauce")
    with pytest.raises(fuser.FuserError, match=r"'sauce'; choose any of propagation,segments,loops,source"):
        call()
