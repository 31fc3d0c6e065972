import os
import shutil
import subprocess
from pathlib import Path

from attendant.runtime.bundle.files import WEIGHTS
from attendant.runtime.bundle.transformer import open_bundle
from attendant.service.cli.main import main
from attendant.service.config.sources import load_config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.serve.network import free_ports
from attendant.service.tasks.generation.defaults import with_defaults
from loadtests.server import ATTENDANT


def attendant(*arguments, **environment):
    return subprocess.run(
        [ATTENDANT, *arguments], capture_output=True, text=True, env=os.environ | environment
    )


def refusal(result):
    """The one line that follows the progress."""
    assert result.returncode == 1
    (line,) = (
        line for line in result.stderr.splitlines() if not line.startswith(("Export", "  ["))
    )
    return line


def test_export_shows_progress_and_serve_finds_the_bundle(checkpoint):
    result = attendant("export", checkpoint, "--precision", "fp32")
    assert "[4/4] Verifying" in result.stderr
    config = load_config(models=[str(checkpoint)], precision="fp32")
    exported = with_defaults(config, "tiny", open_bundle(Path(result.stdout.strip())))
    assert ensure_bundles(config).by_name == {"tiny": exported}


def test_an_unsupported_architecture(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    result = attendant("export", tmp_path, "--out", tmp_path / "out")
    assert "'mamba' is not supported" in refusal(result)
    assert [file.name for file in tmp_path.iterdir()] == ["config.json"]


def test_an_unreachable_hub(tmp_path):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_ports(1)[0]}", "HF_HOME": str(tmp_path / "hub")}
    result = attendant("export", "google-t5/t5-small", "--out", tmp_path / "out", **hub)
    assert "cannot download google-t5/t5-small" in refusal(result)
    assert not (tmp_path / "out").exists()


def test_a_damaged_bundle(int8, tmp_path, capsys):
    damaged = shutil.copytree(int8.folder, tmp_path / "damaged")
    (damaged / WEIGHTS).write_bytes(b"")
    assert main(["serve", "--model", str(damaged), "--port", str(free_ports(1)[0])]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "is damaged: weights.bin" in line
