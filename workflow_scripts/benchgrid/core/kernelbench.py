"""The format of KernelBench's files."""

from __future__ import annotations

import ast
import re

PROBLEM = re.compile(r"level(\d+)/(\d+)_.*\.py")
CANDIDATE = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
CANDIDATES_CLASS = "ModelNew"


def assigns_batch_size(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and list(map(ast.unparse, statement.targets)) == ["batch_size"]
