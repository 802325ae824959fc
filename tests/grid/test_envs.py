import pytest

from benchgrid.grid.envs import Env, release_of


@pytest.mark.parametrize(
    ("version", "release", "has_cuda"),
    [
        ("2.7.0", (2, 7), True),
        ("2.7.*", (2, 7), True),
        ("2.7.0,<3", (2, 7), True),
        ("2.8.0rc1", (2, 8), False),
        ("2.8.0+git1a2b3c+1a2b3c.4d5e", (2, 8), True),
        ("2.10.0.dev20260101+cpu", (2, 10), False),
        ("", (), False),
    ],
)
def test_a_release_is_read_from_a_version_a_pin_or_a_source_build(version, release, has_cuda):
    assert release_of(version) == release
    assert (Env("python", {"torch_xla": version}).lacks_xla("cuda") is None) == has_cuda
