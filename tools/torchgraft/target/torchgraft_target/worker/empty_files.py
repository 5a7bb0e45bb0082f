"""Says why a file yields no test."""

import ast
from pathlib import Path


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def why_no_test(path: Path, device_type: str) -> str:
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    templates = [
        ast.unparse(node.args[0])
        for node in nodes
        if isinstance(node, ast.Call)
        and node.args
        and ast.unparse(node.func).endswith("instantiate_device_type_tests")
    ]
    if templates:
        return (
            f"instantiate_device_type_tests makes none of {', '.join(templates)} for "
            f"{device_type}. See its only_for and except_for, and any condition around it"
        )
    classes = [n.name for n in nodes if isinstance(n, ast.ClassDef) and any(map(_is_test, n.body))]
    if classes:
        return (
            f"the tests of {', '.join(classes)} are not collected. They may stand under a "
            "condition that is false here, or be meant for another file to import"
        )
    if any(map(_is_test, nodes)):
        return "its test functions are not defined on this machine"
    return "it defines none"
