"""Fetch the test broker's jars with Maven into .cache/kafka. Run as a script; does nothing when current."""

import shutil
import subprocess
import sys
from pathlib import Path

POM = Path(__file__).resolve().with_name("kafka.pom.xml")
JARS = POM.parents[2] / ".cache" / "kafka"
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def fetched():
    stamp = JARS / POM.name
    return stamp.exists() and stamp.read_bytes() == POM.read_bytes()


def fetch():
    if fetched():
        return
    maven = shutil.which("mvn")
    if not maven:
        sys.exit("The test broker is fetched with Maven, and `mvn` is not on PATH. Install it and Java 17+.")
    shutil.rmtree(JARS, ignore_errors=True)
    options = ["-DincludeScope=runtime", f"-DoutputDirectory={JARS}"]
    subprocess.run([maven, "--quiet", "--batch-mode", "--file", POM, COPY, *options], check=True)
    # Written last, so that a fetch cut short is done again.
    shutil.copy(POM, JARS)


if __name__ == "__main__":
    fetch()
