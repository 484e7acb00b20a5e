import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_lowest_constraints_are_the_projects_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = project["dependencies"] + extras["huggingface"] + extras["slurm"]
    floors = {"==".join(re.match(r"([\w-]+)[>=]=([\d.]+)", one).groups()) for one in needs}
    assert set((ROOT / "constraints-lowest.txt").read_text().splitlines()[1:]) == floors
