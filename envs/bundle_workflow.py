"""Build hook: a wheel carries the workflow inside the package, and an editable install does not."""

from __future__ import annotations

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WORKFLOW = ["Snakefile", "config.yaml", "rules", "suites", "baselines", "profiles", "envs"]


class BundleWorkflow(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            build_data["force_include"].update({name: f"benchgrid/bundled/{name}" for name in WORKFLOW})
