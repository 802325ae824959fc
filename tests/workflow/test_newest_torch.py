"""One cell for each backend, precision and variant that a CPU has without XLA. `.ci/newest` runs these."""

import shutil

import pytest

from benchgrid.core.backends import RUNTIMES
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.variants import VARIANTS
from projects import ROOT

pytestmark = pytest.mark.newest
ON_A_CPU = [name for name, row in PRECISIONS.items() if "cpu" in (row.devices or ["cpu"]) and name != "fp32"]
WITHOUT_XLA = {
    name: row.when.get("mode", ["eval"])[0]
    for name, row in VARIANTS.items()
    if not (row.xla or row.has_fixed_shapes)
    and "device" not in row.when
    and "inductor" in row.when.get("backend", ["inductor"])
}
SWEEPS = {
    "variants in eval": {
        "models": "convnet",
        "variants": [name for name, mode in WITHOUT_XLA.items() if mode == "eval"],
    },
    "variants in train": {
        "modes": "train",
        "variants": [name for name, mode in WITHOUT_XLA.items() if mode == "train"],
    },
    "precisions": {"precisions": ON_A_CPU},
    "backends": {"backends": ["eager", "aot_eager", *RUNTIMES], "measure": "time", "budget": 0.2},
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_cell_passes_and_is_proven(project, sweep):
    shutil.copytree(ROOT / "suites/self_test", project.folder, dirs_exist_ok=True)
    usual = {"run": "mine", "models": "mlp", "backends": "inductor", "measure": "accuracy"}
    project.snakemake(**{**usual, **SWEEPS[sweep]})
    rows = project.results("backend", "precision", "variant")
    outcomes = {key: (row["status"], row["accuracy"], row["proven"]) for key, row in rows.items()}
    assert len(rows) >= 4 and outcomes == dict.fromkeys(rows, ("ok", "pass", "true"))
    assert not [row["notes"] for row in rows.values() if "this torch lacks" in row["notes"]]
