"""Runs an export in a subprocess, with progress on the terminal, so that no server loads torch."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attendant.core.errors import AttendantError, ExportError, ResourceError
from attendant.runtime.bundle.files import Device, Precision

REFUSED = 3
"""The child's exit status when the last line of its output is a message for the user."""
LACKING = 4
"""The same, for a `ResourceError`."""


def export_in_subprocess(
    source: str, out: Path, precision: Precision, revision: str | None, device: Device = "cpu"
) -> None:
    say(f"Exporting {source} in {precision}")
    run_exporter(__name__, source, [str(out), precision, revision or "", device])


def run_exporter(module: str, source: str, arguments: list[str]) -> None:
    """Run `python -m module`, whose main code uses `as_exporter`, and raise its error here."""
    command = [sys.executable, "-P", "-m", module, source, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            output, _ = child.communicate()
        except BaseException:
            child.terminate()
            child.wait()  # For it to remove its half of a bundle.
            raise
    if child.returncode in (REFUSED, LACKING):
        raise (ExportError if child.returncode == REFUSED else ResourceError)(
            output.splitlines()[-1]
        )
    if child.returncode < 0:
        raise ResourceError(f"the export of {source} was killed; the machine may be out of memory")
    if child.returncode:
        raise ExportError(f"the export of {source} failed with the error above")


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def as_exporter() -> Iterator[None]:
    """In the subprocess: clean up on SIGTERM, and pass an error's message to `run_exporter`."""
    # Ctrl-C reaches the parent too, which answers with one SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        yield
    except AttendantError as error:
        print(" ".join(str(error).splitlines()))
        sys.exit(LACKING if isinstance(error, ResourceError) else REFUSED)


def _child(source: str, out: str, precision: Precision, revision: str, device: Device) -> None:
    started = time.monotonic()
    from attendant.export.pipeline import STAGES, export_bundle

    reached: list[str] = []

    def show(stage: str) -> None:
        reached.append(stage)
        say(f"  [{STAGES.index(stage) + 1}/{len(STAGES)}] {stage}")

    try:
        exported = export_bundle(
            source,
            Path(out),
            precision=precision,
            device=device,
            revision=revision or None,
            on_stage=show,
        )
    except AttendantError as error:
        if len(reached) > 1:
            raise
        raise ResourceError(str(error)) from None
    if (made := exported.bundle.manifest.precision) != precision and precision != "bf16":
        say(f"  This model is kept in {made}: see 'Exporting' in the manual's page on models.")
    for note in exported.notes:
        say(f"  {note}")
    say(
        f"  Done in {time.monotonic() - started:.0f} s. Its outputs are within "
        f"{exported.error:.2g} of the original's spread."
    )


if __name__ == "__main__":
    with as_exporter():
        _child(*sys.argv[1:])  # type: ignore[arg-type]
