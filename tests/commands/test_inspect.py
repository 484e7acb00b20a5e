import shutil

from ecam.cli import main


def test_the_status_says_whether_there_are_faults(phantoms, tmp_path, capsys):
    assert main(["inspect", str(phantoms)]) == 0
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "train" / "normal" / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert main(["inspect", str(data)]) == 1
    assert "cut.png" in capsys.readouterr().out


def test_a_message_names_the_option_that_decides(phantoms, tmp_path, capsys):
    one, other = sorted(phantoms.glob("test/*/*"))[:2]
    (tmp_path / "labels.csv").write_text(f"image,edema\n{one},1\n{other},\n")
    assert main(["inspect", str(tmp_path)]) == 2
    assert "--blank negative or --blank unknown" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path), "--blank", "negative"]) == 0
