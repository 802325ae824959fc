"""The built-in suites against their upstream definitions."""

import csv

import pytest
import yaml

from projects import DATA, needs_data


def specs(project, **config):
    plan = project.plan(models="all", device="cuda", device_memory_mb=10**6, **config)
    return {each.cell.model: each.spec for each in plan.cells if each.spec}


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_timm_model_is_evaluated_at_its_test_resolution(project, mode):
    import timm

    for name, spec in specs(project, suite="timm", modes=mode).items():
        settings = timm.get_pretrained_cfg(spec.model["timm"])
        wanted = (mode == "eval" and settings.test_input_size) or settings.input_size
        assert tuple(spec.model["input_shape"] or settings.input_size) == wanted, name


def test_torchbenchs_vision_models_let_cudnn_search_in_the_cell_and_its_control_alike(project):
    found = specs(project, suite="torchbench", backends="inductor")
    for name, spec in found.items():
        is_vision = bool(spec.model.get("torchvision") or spec.model.get("timm"))
        assert [each.model.get("cudnn_benchmark", False) for each in (spec, spec.control)] == [
            is_vision
        ] * 2, name
    assert "cudnn_benchmark" not in project.plan(suite="torchbench").cells[0].spec.model


@needs_data
def test_hugging_face_batch_sizes_are_the_upstream_suites(project):
    with open(DATA / "huggingface_models_list.txt") as file:
        listed = {name: int(size) for name, size in csv.reader(file)}
    divisors = yaml.safe_load((DATA / "huggingface.yaml").read_text())["batch_size"]["divisors"]
    ours = {name: spec.cell.batch_size for name, spec in specs(project, suite="huggingface").items()}
    del ours["DistillGPT2_generate"]
    assert ours == {name: listed[name] // divisors.get(name, 1) for name in ours}
