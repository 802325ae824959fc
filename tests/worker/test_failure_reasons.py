import pytest

from benchgrid.worker.failures import describe_failure


@pytest.mark.parametrize(
    "said", ["main.cpp:6:191: error: 'nothing' was not declared", "cuda.cu(4): error: no"]
)
def test_an_extension_that_does_not_build_has_the_compilers_error_as_its_reason(said):
    error = RuntimeError(
        f"Error building extension 'ours': [1/2] c++ -MMD -c main.cpp\nFAILED\n/a/b/{said}\nninja"
    )
    assert describe_failure(error).reason == f"RuntimeError: Error building extension 'ours': {said}"
