import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "curation"
# Highest first, as in docs/architecture.md.
LAYERS = """
__main__ cli __init__ api results inspection commands stages review runtime runs config
evaluation training heads cleaning arrays models data schema storage progress errors
"""


def test_imports_point_down():
    rank, upward = {name: number for number, name in enumerate(LAYERS.split())}, []
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("curation"):
                targets = node.module.split(".")[1:2] or [name.name for name in node.names]
                upward += [(file.name, target) for target in targets if rank[target] < rank[own]]
    assert not upward
