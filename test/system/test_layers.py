"""Includes point down the table of layers in doc/architecture.md."""

import re

from harness import ROOT

LAYERS = re.findall(r"^\| `((?:app|lib)/[\w/]*)` \|", (ROOT / "doc/architecture.md").read_text(), re.M)


def depth(path):
    if path == "lib/rte_pmd_ipoib.h":
        return LAYERS.index("lib/ipoib/")
    layers = [layer for layer in LAYERS if path.startswith(layer)]
    assert layers, f"{path} is in no layer of the table"
    return LAYERS.index(layers[0])


def test_includes_point_down():
    includes = [
        (str(source.relative_to(ROOT)), f"lib/{header}")
        for pattern in ("*.cpp", "*.hpp", "*.h")
        for source in (ROOT / "lib").rglob(pattern)
        for header in re.findall(r'^#include "ipath/(.+)"', source.read_text(), re.M)
    ]
    assert includes
    assert [(source, header) for source, header in includes if depth(header) < depth(source)] == []
