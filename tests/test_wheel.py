import shutil
import sysconfig
import zipfile
from pathlib import Path

from tests import tiny

ROOT = Path(__file__).parent.parent


def test_the_built_wheel_is_whole_and_trains_and_predicts_elsewhere(phantoms, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("ecam", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {file.relative_to(source).as_posix() for file in source.glob("*/**/*") if file.is_file()}
    built = tiny.python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        assert {
            name.replace("ecam/conf/", "conf/") for name in wheel.namelist() if name.startswith("ecam/")
        } == expected

    def run(*arguments):
        done = tiny.python(*arguments, cwd=tmp_path, PYTHONPATH=str(site))
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert str(site) in run("-c", "import ecam.conf; print(ecam.conf.__file__)")
    run("-m", "ecam.train", "+experiment=custom", f"data.root={phantoms}", *tiny.QUICK, "training.epochs=1")
    run(
        "-m",
        "ecam",
        "predict",
        next(tmp_path.glob("outputs/custom-*/ensemble")),
        phantoms / "test",
        "--out",
        "results",
    )
    assert len(tiny.lines_of(tmp_path / "results")) == len(list(phantoms.glob("test/*/*")))


def test_a_checkout_trains_from_its_own_folder_after_a_plain_install(phantoms, tmp_path):
    """Python then imports the checkout, where conf/ lies beside the package. -S hides an editable install."""
    overrides = "+experiment=custom", f"data.root={phantoms}", f"output_dir={tmp_path}/run", *tiny.QUICK
    for arguments in (
        ("-m", "ecam.train", *overrides, "training.epochs=1", "members=[test_resnet]"),
        ("-c", "from ecam.training.overrides import composed; composed([])"),
    ):
        done = tiny.python("-S", *arguments, cwd=ROOT, PYTHONPATH=sysconfig.get_path("purelib"))
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "run" / "metrics.json").exists()
