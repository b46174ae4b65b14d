"""What stands around the serve command decides what it means: folders, other files, launchers and earlier stages."""

from pathlib import Path

import pytest

from pinmatrix.deployments.deployment import deployment_of
from pinmatrix.deployments.reading import read_deployment

IMAGE = "vllm/vllm-openai:v0.26.0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source):
    return deployment_of(read_deployment(source, {}), Path())


@pytest.mark.parametrize(
    "text",
    [
        "cd app && vllm serve weights --config serve.yaml",
        "(cd tools && make); (cd app; vllm serve weights --config serve.yaml) &",
        'cd "$(dirname "$0")"; cd app/weights; cd ..; vllm serve ./weights --config serve.yaml',
        f"docker run -v ./app:/app -w /app {IMAGE} weights --config serve.yaml",
        f"cd app; docker run -v $PWD:/app {IMAGE} /app/weights --config /app/serve.yaml",
        f"image: {IMAGE}\nvolumes: [./app:/app]\nworking_dir: /app\ncommand: weights --config serve.yaml",
        "[Service]\nWorkingDirectory=app\nExecStart=vllm serve weights --config serve.yaml",
    ],
)
def test_relative_paths_start_at_the_working_folder(text):
    Path("app/weights").mkdir(parents=True)
    Path("app/serve.yaml").write_text("max-model-len: 777")
    deployment = read(text)
    assert (deployment.settings.defaults, deployment.gaps) == ({"model": "./app/weights", "max_model_len": 777}, [])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(export VLLM_A=1; ./warm-up); vllm serve org/m", None),
        ("export VLLM_A=0; (VLLM_A=1; (unset VLLM_A)); vllm serve org/m", "0"),
        ("(export VLLM_A=1; case $X in a) echo;; esac; vllm serve org/m)", "1"),
        ("FLAGS=(--seed 1); export VLLM_A=$(echo) VLLM_A=1; start() { vllm serve org/m; }", "1"),
    ],
)
def test_what_a_subshell_sets_ends_with_it(text, value):
    assert read_deployment(text, {}).env.get("VLLM_A") == value


@pytest.mark.parametrize(
    "text",
    [
        "export VLLM_B=1; source variables.sh; vllm serve a/b",
        "bash start.sh",
        "export VLLM_B=1; srun --export=VLLM_A=1 vllm serve a/b",
        "export VLLM_A=1 VLLM_B=1; env -u VLLM_B vllm serve a/b",
        "export VLLM_B=1; env -i VLLM_A=1 vllm serve a/b",
        'main() { export VLLM_A=1; sudo -E vllm serve a/b "$@"; }\nmain',
        f"docker run -ite VLLM_A=1 --no-hostname {IMAGE} a/b",
        f'FROM {IMAGE} AS base\nENV VLLM_A=1\nFROM base AS other\nENV VLLM_B=1\nFROM base\nCMD ["a/b"]',
        "[Service]\nEnvironment=VLLM_B=1\nEnvironment=\nEnvironment=VLLM_A=1\nExecStart=vllm serve a/b",
    ],
)
def test_the_server_gets_the_variables_that_reach_it(text):
    Path("variables.sh").write_text("export VLLM_A=1 VLLM_C=2; unset VLLM_B VLLM_C\nsource variables.sh")
    Path("start.sh").write_text("VLLM_A=1 vllm serve a/b")
    deployment = read(text)
    assert (deployment.settings.defaults, deployment.gaps) == ({"model": "a/b", "env": {"VLLM_A": "1"}}, [])


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--tensor-parallel 2 --trust-remote", {"tensor_parallel": 2, "trust_remote_code": True}),
        ("--max-model-len 8k --max-model-len 100", {"max_model_len": 100}),
        ("--no-enforce-eager --enforce-eager", {"eager": True}),
        ('--dtype half "$@"', {"args": ["--dtype", "half"]}),
        (r"--chat-template $'a\nb'", {"args": ["--chat-template", "a\nb"]}),
    ],
)
def test_flags_are_read_as_the_shell_and_vllm_read_them(flags, settings):
    assert read(f"vllm serve a/b {flags}").settings.defaults == {"model": "a/b"} | settings


@pytest.mark.parametrize(
    "text",
    [
        "pip install vllm==0.26.0 flashinfer_python==0.6.15; vllm serve a/b",
        "uv run --with vllm==0.26.0 --with flashinfer-python==0.6.15 vllm serve a/b",
        f'FROM {IMAGE}\nRUN pip install "flashinfer-python==0.6.15"&& true\nCMD ["a/b"]',
    ],
)
def test_pinned_packages_give_the_versions(text):
    deployment = read(text)
    assert (deployment.vllm, deployment.flashinfer) == ("0.26.0", "0.6.15")


def test_compose_expands_its_env_files_and_an_override_is_a_gap():
    Path(".env").write_text("OWNER=a\nMODEL=${OWNER}/${NAME:-b}")
    Path("chat.env").write_text("VLLM_A=$OWNER\nVLLM_B='$OWNER'")
    Path("compose.yaml").write_text(f"services:\n  chat: {{image: '{IMAGE}', env_file: chat.env, command: $MODEL}}")
    Path("compose.override.yml").write_text("services: {}")
    deployment = read("compose.yaml")
    assert deployment.settings.defaults == {"model": "a/b", "env": {"VLLM_A": "a", "VLLM_B": "$OWNER"}}
    assert "compose.override.yml" in str(deployment.gaps)


@pytest.mark.parametrize(
    "text",
    [
        f"""image: {IMAGE}\ncommand: [bash, -c, 'vllm serve "$@"', --]\nargs: [a/b, --dtype, half]""",
        f"""image: {IMAGE}\nentrypoint: [sh, -c, 'vllm serve a/b $$*', sh]\ncommand: --dtype half""",
        """sh -c 'vllm serve $0 "$@"' a/b --dtype half""",
        """bash -c -- 'MODEL=$1; shift; vllm serve $MODEL "$@"' bash a/b --dtype half""",
        'set -- --dtype half; vllm serve a/b "$@"',
        """COMMAND="vllm serve a/b"; COMMAND+=" --dtype 'half'"; eval "$COMMAND\"""",
        """FLAGS="--dtype 'half'"; eval vllm serve a/b $FLAGS""",
        'bash -c "vllm serve a/b --host $(hostname -i) --dtype half"',
    ],
)
def test_a_script_within_a_command_keeps_all_of_its_arguments(text):
    deployment = read(text)
    assert (deployment.settings.defaults, deployment.gaps) == ({"model": "a/b", "args": ["--dtype", "half"]}, [])


@pytest.mark.parametrize(
    "start",
    [
        """vllm serve '${MODEL}' $FLAGS -cc '{"mode": ${MODE}}'""",
        """/bin/bash -lc 'vllm serve $${MODEL} $$FLAGS -cc "{\\"mode\\": $MODE}"'""",
    ],
)
def test_a_unit_expands_its_variables_as_systemd_does(start):
    Path("vllm.env").write_text('MODEL=a/b\nFLAGS="--dtype half \\\n  --seed 1"\nMODE=3\n')
    defaults = read(f"[Service]\nEnvironmentFile=vllm.env\nExecStart={start}").settings.defaults
    assert (defaults["model"], defaults["args"]) == ("a/b", ["--dtype", "half", "--seed", "1", "-cc", '{"mode": 3}'])


@pytest.mark.parametrize(
    "text",
    [f"image: {IMAGE}\nenv_file: chat.env\ncommand: a/b", f"docker run --env-file chat.env {IMAGE} a/b"],
)
def test_no_line_of_an_env_file_is_lost(text):
    lines = ["VLLM_A: 1", r'VLLM_B="{\"a\": 1}" # why', "VLLM_C='x", "VLLM_D=y'", "VLLM_GIVEN", "VLLM_NOT_GIVEN"]
    Path("chat.env").write_text("\n".join(lines))
    deployment = deployment_of(read_deployment(text, {"VLLM_GIVEN": "2"}), Path())
    env = {"VLLM_A": "1", "VLLM_B": '{"a": 1}', "VLLM_C": "x\nVLLM_D=y", "VLLM_GIVEN": "2"}
    assert deployment.settings.defaults["env"] == env
    assert "VLLM_NOT_GIVEN" in str(deployment.gaps)


@pytest.mark.parametrize(
    "volume",
    [
        "configMap: {name: chat, items: [{key: text, path: serve.yaml}]}",
        "projected: {sources: [{configMap: {name: chat, items: [{key: text, path: serve.yaml}]}}]}",
    ],
)
def test_a_config_map_may_rename_its_files(volume):
    container = f"image: '{IMAGE}', args: [--config, /c/serve.yaml], volumeMounts: [{{name: c, mountPath: /c}}]"
    deployment = read(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: chat}\ndata: {text: 'model: a/b'}\n---\n"
        f"containers: [{{{container}}}]\nvolumes: [{{name: c, {volume}}}]"
    )
    assert (deployment.settings.defaults, deployment.gaps) == ({"model": "a/b"}, [])


@pytest.mark.parametrize(
    ("used", "config"),
    [("serve", "content: 'model: ${MODEL:-a/b}'"), ("{source: serve, target: /serve}", "file: ./serve.yaml")],
)
def test_compose_mounts_its_configs(used, config):
    Path("serve.yaml").write_text("model: a/b")
    service = f"image: '{IMAGE}', command: --config /serve, configs: [{used}]"
    deployment = read(f"services:\n  chat: {{{service}}}\nconfigs:\n  serve: {{{config}}}")
    assert (deployment.settings.defaults, deployment.gaps) == ({"model": "a/b"}, [])


def test_a_charts_values_give_what_they_spell_out_and_a_gap():
    deployment = read("image: {repository: vllm/vllm-openai, tag: v0.26.0}\nargs: [a/b]\nenv: {VLLM_A: 0}")
    assert (deployment.vllm, deployment.settings.defaults) == ("0.26.0", {"model": "a/b", "env": {"VLLM_A": "0"}})
    assert "helm template" in str(deployment.gaps)
