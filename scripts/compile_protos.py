"""Compile workbench/protos/*.proto to the descriptor set that the package loads. Needs grpcio-tools."""

import argparse
import sys
from pathlib import Path

from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parents[1] / "workbench" / "protos"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=FOLDER / "descriptors.binpb")
    sources = sorted(path.name for path in FOLDER.glob("*.proto"))
    output = parser.parse_args().output
    return int(protoc.main(["protoc", f"-I{FOLDER}", "--include_imports", f"--descriptor_set_out={output}", *sources]))


if __name__ == "__main__":
    sys.exit(main())
