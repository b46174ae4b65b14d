"""The one-node Slurm that .ci/slurm starts. Tests never submit to any other."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.stand_in_host import missing

FIELDS = {"id": "%i", "name": "%j", "state": "%T", "partition": "%P", "gres": "%b", "after": "%E", "folder": "%Z"}
ON_SLURM = ("--executor", "slurm", "--slurm", "arch.hopper.gpu=h100", "--slurm", "arch.hopper.partition=gpu")


@dataclass
class Slurm:
    folder: Path

    def __call__(self, *argv):
        return subprocess.check_output(argv, text=True, cwd=self.folder).strip()

    def jobs(self, states="all", **wanted):
        """The jobs that were submitted from the folder, with these values."""
        argv = ["squeue", "--noheader", "--array", f"--states={states}", f"--format={'|'.join(FIELDS.values())}"]
        lines = subprocess.check_output(argv, text=True).splitlines()
        jobs = [dict(zip(FIELDS, line.split("|"), strict=True)) for line in lines]
        return [job for job in jobs if job.items() >= (wanted | {"folder": str(self.folder)}).items()]

    def live(self, **wanted):
        return self.jobs("pending,running,completing", **wanted)


@contextmanager
def use_slurm(folder):
    if not os.environ.get("PINMATRIX_TEST_SLURM"):
        missing("needs the Slurm on loopback that .ci/slurm starts")
    slurm = Slurm(folder)
    yield slurm
    if left := [job["id"] for job in slurm.live()]:
        slurm("scancel", "--quiet", *left)
