import sys
from xml.etree import ElementTree

import pytest

import fuser
from fuser import ops
from tests.report.fusions import both_sums
from tests.support.running import normal


def texts(thing):
    root = ElementTree.fromstring(fuser.draw(thing)._repr_svg_())
    return [node.text.strip() for node in root.iterfind(".//{*}text")]


def through_a_view(name="x"):
    f = fuser.Fusion()
    x = f.input(name, (name, 12))
    view = x.view((x.shape[0], 3, 4))
    f.output(ops.sum(view, axis=2) * f.scalar("scale"))
    view.merge(0).split(0, 32).parallelize(0, "blockIdx.x")
    propagator = fuser.TransformPropagator(view).run()
    fuser.parallelize_like(view)
    return f, view, propagator


def test_a_tensor_stands_in_each_kernel_that_computes_it():
    shown = texts(fuser.explain(both_sums(), [normal(64, 256)]))
    assert [shown.count(text) for text in ("reduction_0", "reduction_1", "x", "square", "rows")] == [1, 1, 1, 2, 1]


def test_each_hop_says_what_it_preserves():
    shown = texts(through_a_view()[2])
    assert [shown.count(text) for text in ("all whole", "x: whole", "12: partial")] == [2, 1, 1]


def test_a_tensor_shows_each_step_from_root_to_loop():
    steps = ["root", "split into 3", "logical", "merge", "split by 32", "loop", "blockIdx.x"]
    assert set(texts(through_a_view()[1])) >= set(steps)


@pytest.mark.parametrize("name", ['<script>"a" & b</script>', "&amp; \\N ]]> {|}", "\N{GREEK SMALL LETTER MU}"])
def test_a_name_is_shown_as_it_is(name):
    f, view, propagator = through_a_view(name)
    for thing in f, f.inputs[name], propagator, fuser.explain(f, [normal(2, 12), 1.0]):
        assert name in texts(thing)
    assert f"= view({name})" in texts(view)


@pytest.mark.parametrize("name", ["", "a\0\nb"])
def test_a_name_that_xml_cannot_hold_is_still_drawn(name):
    assert all(map(texts, through_a_view(name)))


def test_a_picture_saves_as_svg_and_is_quiet_in_a_notebook_without_the_extra(tmp_path, monkeypatch):
    picture, path = fuser.draw(both_sums()), tmp_path / "graph.svg"
    picture.save(path)
    assert ElementTree.parse(path).getroot().tag.endswith("svg")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert picture._repr_svg_() is None
    with pytest.raises(fuser.DeviceError, match="install the pictures extra"):
        picture.save(path)


def test_anything_else_is_refused():
    with pytest.raises(fuser.InputError, match="cannot draw a function; pass a Fusion"):
        fuser.draw(both_sums)
