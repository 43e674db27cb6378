"""Build Prism, Beam's portable runner, into .cache/prism. Run as a script; does nothing when current.

Prism listens on every interface and has no flag against it, so one address in its source is changed first.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

VERSION = version("apache-beam")
BINARY = Path(__file__).resolve().parents[2] / ".cache" / "prism" / f"prism-{VERSION}"
SERVER = "go/pkg/beam/runners/prism/internal/jobservices/server.go"
EVERYWHERE, LOOPBACK = 'Listen("tcp", fmt.Sprintf(":%d"', 'Listen("tcp", fmt.Sprintf("127.0.0.1:%d"'


def copy_source(go, folder):
    download = [go, "mod", "download", "-json", f"github.com/apache/beam/sdks/v2@v{VERSION}"]
    answer = json.loads(subprocess.run(download, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    if "Error" in answer:
        sys.exit(f"Prism's source could not be fetched: {answer['Error']}")
    module = Path(answer["Dir"])
    # File by file, since the module cache's folders are read-only and a copy would be too.
    for path in [module / "go.mod", module / "go.sum", *(module / "go").rglob("*")]:
        if path.is_file():
            target = folder / path.relative_to(module)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


def build():
    if BINARY.exists():
        return
    go = shutil.which("go")
    if not go:
        sys.exit("The test runner is built with Go, and `go` is not on PATH. Install it.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        copy_source(go, folder)
        source = (folder / SERVER).read_text()
        if source.count(EVERYWHERE) != 1:
            sys.exit(f"Prism {VERSION} opens its port in another way. Update {Path(__file__).name}.")
        (folder / SERVER).write_text(source.replace(EVERYWHERE, LOOPBACK))
        draft = BINARY.with_name("draft")
        subprocess.run(
            [go, "build", "-buildvcs=false", "-o", draft, "./go/cmd/prism"], cwd=folder, check=True
        )
        draft.replace(BINARY)


if __name__ == "__main__":
    build()
