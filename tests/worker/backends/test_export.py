import inspect

import pytest
import torch

from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.backends.export import ExportError, Flat, filler_of, trace
from benchgrid.worker.backends.exported import allowed_sizes
from cases import shipped


def line_with(remark):
    return next(n for n, line in enumerate(inspect.getsource(shipped).splitlines(), 1) if remark in line)


@pytest.fixture
def onnxruntime(project):
    spec = project.suite("linear").plan(backends="onnxruntime").cells[0].spec
    return backend_class(spec)(spec, project.folder)


def test_a_branch_on_a_value_is_named_by_its_line():
    with pytest.raises(ExportError, match=rf"shipped.py:{line_with('# the branch')}: .*data-dependent"):
        trace(shipped.Branches(), ((torch.ones(2),), {}), [], None)


def test_an_operator_that_onnx_lacks_is_named_with_its_line(onnxruntime):
    with pytest.raises(ExportError, match=rf"shipped.py:{line_with('# the operator')}: .*bessel_j0"):
        onnxruntime.compiled(shipped.Unconvertible())(torch.ones(2))


def test_other_sizes_cost_one_more_export_and_other_constants_one_each(onnxruntime):
    exported = onnxruntime.compiled(model := shipped.Encoder().eval())
    for length, scale, exports in [(4, 0.5, 1), (6, 0.5, 2), (11, 0.5, 2), (4, 0.5, 2), (4, 2.0, 3)]:
        inputs = {**shipped.tokens(2, length), "scale": scale}
        with torch.no_grad():
            torch.testing.assert_close(exported(**inputs), model(**inputs))
        assert onnxruntime.compile_count() == exports


def test_a_tensor_that_is_given_twice_is_one_input_and_names_do_not_clash():
    x, y = torch.ones(1), torch.ones(1)
    assert Flat.of((x, x)).constants != Flat.of((x, y)).constants
    assert Flat.of({"a": x, "b": x, "c d": y}).names("input") == ["a", "input_1"]
    assert Flat.of([{"a": x}, {"a": y}]).names("input") == ["input_0", "input_1"]
    assert Flat.of({"a": x}).names("output", taken=["a"]) == ["output_0"]


def test_a_branch_on_a_size_bounds_the_file_and_an_input_may_be_an_output(onnxruntime):
    def function(x):
        return x, x[:, :16] * 2 if x.shape[1] > 16 else x + 1

    exported = onnxruntime.compiled(function)
    for length in (8, 10, 32, 16, 17):
        torch.testing.assert_close(exported(x := torch.randn(2, length)), function(x))
    sizes = [allowed_sizes(each.guards, ["x"])["sizes"] for each in onnxruntime.artifacts[1:]]
    assert sizes == [[[[2, 2], [2, 16]]], [[[2, 2], [17, None]]]]


@pytest.mark.parametrize(
    ("function", "lengths", "conditions"),
    [
        (lambda x: x * 2 if x.shape[0] % 4 == 0 else x, [4, 8], ["(x.shape[0] % 4) == 0"]),
        (lambda x: x * 2 if x.shape[0] == 1 else x, [2, 3, 4, 5, 6, 7, 8], []),
        (lambda x: x * 2 if x.shape[0] == 5 else x, [2, 3, 4, 6, 7, 8], ["x.shape[0] != 5"]),
        (lambda x: sum(x.unbind()), [4], []),
        (lambda x: x * 2 if x.shape[0] == 4 else x, [4], []),
    ],
)
def test_a_program_takes_only_the_sizes_that_its_guards_allow(function, lengths, conditions):
    guards = trace(function, ((torch.ones(4),), {}), [[0]], None).sizes.guards()
    assert [length for length in range(1, 9) if guards.allow(((length,),))] == lengths
    assert guards.as_python(["x"]) == conditions


def test_sizes_that_must_be_equal_are_held_to_that():
    guards = trace(torch.add, ((torch.ones(4), torch.ones(4)), {}), [[0], [0]], None).sizes.guards()
    assert [guards.allow(((6,), (other,))) for other in (6, 7, 1)] == [True, False, False]
    assert allowed_sizes(guards, ["x", "y"])["conditions"] == ["y.shape[0] == x.shape[0]"]


def test_a_size_that_is_returned_as_a_number_is_baked_in(onnxruntime):
    exported = onnxruntime.compiled(lambda x: (x + 1, x.shape[0]))
    assert [exported(torch.ones(length))[1] for length in (2, 3, 4)] == [2, 3, 4]


def test_buffers_that_a_layer_assigns_are_written_back_without_overwriting_each_other():
    class Delay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.older = torch.nn.Buffer(torch.zeros(2)), torch.nn.Buffer(torch.zeros(2))

        def forward(self, x):
            oldest, self.last, self.older = self.older, x, self.last
            return oldest

    program = trace(Delay(), ((torch.ones(2),), {}), [], None).program.module()
    assert [program([torch.full((2,), value)])[0][0] for value in (1.0, 2.0, 3.0, 4.0)] == [0, 0, 1, 2]


def test_a_model_output_is_filled_with_other_tensors_and_keeps_its_type():
    from transformers.modeling_outputs import BaseModelOutputWithPooling as Output

    first, second = torch.zeros(2), torch.ones(2)
    like = Output(last_hidden_state=torch.empty(2), pooler_output=torch.empty(2))
    made = filler_of(like)([first, second])
    assert (type(made), list(made), made.attentions) == (Output, list(like), None)
    assert made.last_hidden_state is made["last_hidden_state"] is made[0] is first
    assert made.pooler_output is second
    assert like.pooler_output is not second
