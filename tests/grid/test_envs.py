import sys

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


def test_one_run_holds_xlas_cells_in_their_own_env(project):
    project.suite("linear")
    backends = "eager,inductor,lazy,openxla"
    assert any(
        each.endswith("envs=latest,xla")
        for each in project.planning(backends=backends, envs="latest").notices
    )
    planning = project.planning(backends=backends, envs="latest,xla")
    cells = {each.cell.backend: each for each in planning.run.plan.cells}
    assert [each.cell.env for each in planning.run.plan.cells] == ["latest", "latest", "xla", "xla"]
    assert all(each.spec for each in cells.values()) and not planning.notices
    assert cells["lazy"].spec.control.cell == cells["eager"].cell._replace(env="xla")
    assert len(project.plan(backends=backends, compare="xla,latest").cells) == 8


def test_a_pair_of_backends_shares_the_env_that_has_xla(project):
    ((a, b),) = project.suite("linear").plan(envs="latest,xla", compare="inductor,openxla").pairs
    assert (a.cell.env, b.cell.env) == ("xla", "xla")


def test_a_users_own_env_named_xla_gets_every_cell(project):
    define = {"envs": {"xla": {"python": sys.executable}}}
    assert len(project.suite("linear").plan(envs="current,xla", define=define).cells) == 2
