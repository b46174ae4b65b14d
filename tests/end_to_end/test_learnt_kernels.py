"""What a run compiled on the GPU host, the next build compiles."""

GENERATOR = """
import types
def gen_norm_module():
    return types.SimpleNamespace(name="norm", jit_library_path=__file__, build=lambda verbose: None)
"""
COMPILES = """
import os, pathlib
folder = pathlib.Path(os.environ["FLASHINFER_WORKSPACE_BASE"], ".cache/flashinfer/90a/cached_ops/norm")
folder.mkdir(parents=True)
(folder / "norm.so").touch()
"""


def test_build_learns_from_a_run(project, index, tmp_path):
    index.add("flashinfer-python", "0.6.14", files={"flashinfer/__init__.py": "", "flashinfer/jit.py": GENERATOR})
    project.write(compiles=COMPILES)
    project("run")
    prebuilt = "cache/envs/*/lib/*/site-packages/flashinfer/data/aot/norm/norm.so"
    assert not list(tmp_path.glob(prebuilt))
    project("build")
    assert [path.read_text() for path in tmp_path.glob(prebuilt)] == [GENERATOR]
