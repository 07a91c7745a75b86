import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
import transformers

import tokendraw
from tests.kernel.screening.heads import exact_counts
from tests.runtime_execution.models import save_tiny_model
from tokendraw.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), generation_config={"do_sample": False})


@pytest.fixture
def generate(folder, capsys):
    """Runs the command on a tiny model, and returns its status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main(["generate", "--model", folder, "--device", "cpu", *map(str, arguments)])
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    transformers.logging.disable_progress_bar()
    return run


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def from_python(folder, prompts, max_tokens=6, n=1, **settings):
    params = tokendraw.SamplingParams(**settings)
    return tokendraw.Generator(folder, device="cpu").generate(prompts, params, n=n, max_tokens=max_tokens)


def test_text_goes_to_stdout_in_order_and_figures_to_stderr(generate, folder):
    flags = ["--max-tokens", 6, "--temperature", 1, "--seed", 3, "--batch-size", 3, "--draft-model", folder]
    status, out, err = generate("a", "b", "-n", 2, *flags)
    assert status == 0
    assert out == "".join(one.text + "\n" for one in from_python(folder, ["a", "b"], n=2, seed=3))
    assert re.search(r"24 tokens in .* tokens/s, acceptance rate 1\.00 \(16 of 16 drafts\)", err)


def test_screen_head_gives_the_same_text_from_few_logits(generate, folder):
    with exact_counts() as counts:
        status, out, _ = generate("a", "--screen-head", "--json", "--max-tokens", 6, "--temperature", 0)
    assert (status, records(out)[0]["text"]) == (0, from_python(folder, "a", temperature=0)[0].text)
    assert counts and max(counts) < 64


def test_every_sampling_flag_reaches_the_sampler(generate, folder):
    base = {"temperature": 1.0, "seed": 3}
    unchanged = from_python(folder, "abc", 60, **base)[0].tokens
    changes = {"temperature": 0.3, "top_k": 2, "top_p": 0.3, "min_p": 0.5, "seed": 4}
    for name, value in (changes | {"repetition_penalty": 9, "frequency_penalty": -3, "presence_penalty": -3}).items():
        settings = base | {name: value}
        flags = [f"--{key.replace('_', '-')}={setting}" for key, setting in settings.items()]
        (record,) = records(generate("abc", "--json", "--max-tokens", 60, *flags)[1])
        assert record["tokens"] == from_python(folder, "abc", 60, **settings)[0].tokens != unchanged, name


def test_a_filter_added_to_the_table_has_a_flag_and_counts_as_a_choice():
    code = """
import argparse
from tokendraw_config import SamplingParams, checks
from tokendraw_config.sampling_params import DISTRIBUTION_SETTINGS, RowSetting

DISTRIBUTION_SETTINGS["novel"] = RowSetting("novel", 0.0, checks.fraction, is_filter=True)
SamplingParams.novel = 0.0
from tokendraw.cli import generate, settings

generate.add_arguments(parser := argparse.ArgumentParser())
chosen = {"novel": parser.parse_args(["a", "--novel", "0.25"]).novel}
print(settings.with_fallback(chosen), settings.override({"do_sample": False}, chosen))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'novel': 0.25} {'novel': 0.25}\n"


def test_flags_override_the_file_which_overrides_the_model(generate, folder, tmp_path):
    def tokens(*flags):
        return records(generate("a", "--json", *flags)[1])[0]["tokens"]

    file = tmp_path / "settings.json"
    file.write_bytes(b'\xef\xbb\xbf{"top_k": 50.0,\r\n"seed": 1, "max_new_tokens": 5, "model": "any"}')
    assert tokens("--max-tokens", 6) == from_python(folder, "a", temperature=0)[0].tokens
    assert tokens("--settings", file) == from_python(folder, "a", 5, top_k=50, seed=1)[0].tokens
    expected = from_python(folder, "a", 7, top_k=50, seed=2)[0].tokens
    assert tokens("--settings", file, "--seed", 2, "--max-tokens", 7) == expected


@pytest.mark.parametrize(
    ("file", "flags", "expected", "shown"),
    [
        (b"{}", [], {"temperature": 0.3, "top_p": 0.9}, "temperature 0.3, top_p 0.9"),
        (b"{}", ["--top-k", 9], {"top_k": 9}, "temperature 1, top_k 9"),
        (b'{"do_sample": true}', [], {}, "temperature 1"),
        (b'{"temperature": 0.8, "eos_token_id": [256, 50256]}', [], {"temperature": 0.8}, "temperature 0.8"),
        (b'\xef\xbb\xbf{"do_sample": false}\r\n', [], {"temperature": 0}, "temperature 0"),
    ],
)
def test_the_models_file_sets_the_defaults_unless_it_is_silent(
    generate, folder, tmp_path, file, flags, expected, shown
):
    model = shutil.copytree(folder, tmp_path / "model")
    (model / "generation_config.json").write_bytes(file)
    _, out, err = generate("a", "--model", model, "--seed", 1, "--max-tokens", 20, *flags)
    assert out == from_python(folder, "a", 20, seed=1, **expected)[0].text + "\n"
    assert err.endswith(f"tokens/s; {shown}\n")


@pytest.mark.parametrize("file", ['{"do_sample": false,}', '{"num_beams": 3}'])
def test_a_fault_in_the_models_file_names_the_file(generate, folder, tmp_path, file):
    model = shutil.copytree(folder, tmp_path / "model")
    (model / "generation_config.json").write_text(file)
    status, _, err = generate("a", "--model", model)
    assert status == 1 and err.count("\n") == 1 and "generation_config.json" in err


def test_the_file_may_count_completions_as_transformers_does(generate, tmp_path):
    (file := tmp_path / "settings.json").write_text('{"num_return_sequences": 3, "max_new_tokens": 1}')
    assert [len(records(generate("a", "--json", "--settings", file, *n)[1])) for n in ([], ["-n", 2])] == [3, 2]


@pytest.mark.parametrize(("key", "value"), [("grammar", "root ::= x"), ("max_length", 9), ("top_logprobs", 2)])
def test_a_key_that_has_no_effect_gets_a_warning(generate, tmp_path, key, value):
    (tmp_path / "body.json").write_text(json.dumps({key: value, "max_tokens": 1}))
    status, _, err = generate("a", "--settings", tmp_path / "body.json")
    assert status == 0 and f"warning: {key!r}" in err


def test_json_has_one_record_per_completion(generate):
    found = records(generate("a", "b", "-n", 2, "--json", "--logprobs", 2, "--max-tokens", 3, "--seed", 9)[1])
    assert [(record["prompt"], record["index"]) for record in found] == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    assert found[0]["seed"] == found[2]["seed"] == 9 != found[1]["seed"]
    for record in found:  # the model's settings are greedy
        best = [(alternatives[0]["id"], alternatives[0]["logprob"]) for alternatives in record["top_logprobs"]]
        assert best == list(zip(record["tokens"], record["logprobs"], strict=True))


def test_logprobs_show_each_tokens_alternatives(generate):
    lines = generate("a", "--logprobs", 2, "--max-tokens", 3)[2].splitlines()
    assert [len(re.findall(r"-\d+\.\d{3}", line)) for line in lines[:4]] == [3, 3, 3, 0]


def test_a_json_schema_shapes_the_output_and_a_cut_off_one_fails(generate, tmp_path):
    pytest.importorskip("xgrammar")
    file = tmp_path / "schema.json"
    file.write_text('{"enum": ["north", "south"]}')
    status, out, _ = generate("a", "--json-schema", file, "--draft-lookup")
    assert status == 0 and json.loads(out) in ("north", "south")
    status, _, err = generate("a", "--json-schema", file, "--max-tokens", 2)
    assert status == 1 and "incomplete" in err


def test_a_schema_may_come_in_openais_wrapping_but_must_be_an_object(generate, tmp_path):
    pytest.importorskip("xgrammar")
    file, named = tmp_path / "schema.json", {"name": "way", "strict": True, "schema": {"const": "north"}}
    for wrapped in (named, {"type": "json_schema", "json_schema": named}):
        file.write_text(json.dumps(wrapped), encoding="utf-16")
        assert generate("a", "--json-schema", file)[:2] == (0, '"north"\n')
    file.write_text("[]")
    assert "must hold a JSON schema" in generate("a", "--json-schema", file)[2]


BOOLEAN = {"type": "boolean"}


@pytest.mark.parametrize(
    ("wrapped", "named"),
    [
        ({"name": "x", "parameters": BOOLEAN}, "'parameters'"),
        ({"name": "x", "description": "Says whether.", "input_schema": BOOLEAN}, "'input_schema'"),
        ({"tools": [{"name": "x", "parameters": BOOLEAN}]}, "'tools'"),
        ({"json_schema": {"name": "x", "schema": json.dumps(BOOLEAN)}}, "'schema'"),
        ({"type": "function", "function": {"name": "x", "parameters": BOOLEAN}}, "'function'"),
        ({"typ": "boolean"}, "'typ'"),
    ],
)
def test_a_wrapping_that_would_allow_any_json_is_refused(generate, tmp_path, wrapped, named):
    pytest.importorskip("xgrammar")
    (file := tmp_path / "schema.json").write_text(json.dumps(wrapped))
    status, out, err = generate("a", "--json-schema", file)
    assert (status, out, err.count("\n")) == (1, "", 1) and named in err


@pytest.mark.parametrize("schema", [{}, {"$comment": "free", "title": "Anything"}, BOOLEAN | {"x-owner": "me"}])
def test_a_schema_may_be_empty_or_carry_notes(generate, tmp_path, schema):
    pytest.importorskip("xgrammar")
    (file := tmp_path / "schema.json").write_text(json.dumps(schema))
    (record,) = records(generate("a", "--json-schema", file, "--json", "--max-tokens", 1)[1])
    assert len(record["tokens"]) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nonsense"], "unrecognized arguments"),
        (["--temp", 0], "unrecognized arguments: --temp"),
        (["--top-k", "many"], "--top-k"),
        (["--top-p", 2], "top_p must be a number in [0, 1], got 2.0"),
        (["--temperature", "nan"], "temperature"),
        (["--max-tokens", 0], "at least 1"),
        (["--logprobs", 65], "0 to 64"),
        (["--device", "gpu"], "cpu, cuda or cuda:N"),
        (["--device", ""], "cpu, cuda or cuda:N"),
        (["--device", "cuda:99"], "cannot use cuda:99"),
        (["--model", "/no/such/model"], "cannot load model '/no/such/model': there is no such folder"),
        (["--model=~/no/such/model"], "there is no such folder"),
        (["--json-schema", ""], "empty string"),
        (["--settings", ""], "empty string"),
        (["--settings", "/no/such/file"], "/no/such/file"),
        (["--draft-lookup", "--draft-model", "x"], "not allowed with"),
        (["--draft-tokens", 2], "needs --draft-model or --draft-lookup"),
        (["--dp-sampling"], "torchrun"),
        (["--backend", "flashinfer"], "fused"),
        (["\udcff"], "not valid Unicode"),
        (["b" * 256], "the prompt has 256 tokens"),
    ],
)
def test_a_mistake_gets_one_line(generate, flags, message):
    status, out, err = generate("a", *flags)
    assert status != 0 and out == ""
    assert err.count("\n") == 1 and message in err


@pytest.mark.parametrize("module", ["xgrammar", "jsonschema"])
def test_a_missing_extra_is_named(generate, module, monkeypatch, tmp_path):
    pytest.importorskip("xgrammar")
    (tmp_path / "schema.json").write_text("{}")
    monkeypatch.setitem(sys.modules, module, None)
    status, _, err = generate("a", "--json-schema", tmp_path / "schema.json")
    assert (status, err) == (1, f"tokendraw: error: {module} is not installed: pip install xgrammar jsonschema\n")


def test_with_torch_alone_the_error_is_still_one_line():
    script = "import sys, tokendraw.cli; sys.modules.update(numpy=None, transformers=None); tokendraw.cli.main()"
    err = subprocess.run([sys.executable, "-c", script, "generate", "a"], capture_output=True, text=True).stderr
    assert err == "tokendraw: error: transformers is not installed: pip install 'transformers>=5.17,<6'\n"


def test_text_that_stdout_cannot_encode_is_escaped(generate, folder, monkeypatch):
    (expected,) = from_python(folder, "a", 20, seed=1)
    assert not expected.text.isascii()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="ascii"))
    assert generate("a", "--temperature", 1, "--seed", 1, "--max-tokens", 20)[0] == 0
    assert written.getvalue() == expected.text.encode("ascii", "backslashreplace") + b"\n"


def test_a_closed_pipe_ends_the_run_quietly(generate, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert generate("a") == (141, "", "")


def test_a_closed_stderr_leaves_the_text_alone_on_stdout(folder):
    command = [sys.executable, "-m", "tokendraw", "generate", "a", "--model", folder, "--device=cpu", "--max-tokens=6"]
    run = subprocess.run(["sh", "-c", '"$@" <&- 2>&-', "sh", *command], stdout=subprocess.PIPE, encoding="utf-8")
    assert (run.returncode, run.stdout) == (0, from_python(folder, "a", temperature=0)[0].text + "\n")


@pytest.mark.parametrize(
    ("closed", "flags", "status"), [("stdout", ["--max-tokens", 2], 0), ("stderr", ["--top-p", 2], 1)]
)
def test_what_a_closed_stream_would_carry_is_dropped(generate, monkeypatch, closed, flags, status):
    monkeypatch.setattr(sys, closed, None)
    assert generate("a", *flags)[:2] == (status, "")
    getattr(sys, closed).close()


def test_ctrl_c_ends_the_run_quietly(generate, monkeypatch):
    def interrupt(runner):
        raise KeyboardInterrupt

    monkeypatch.setattr("tokendraw_execution.Runner.step", interrupt)
    assert generate("a") == (130, "", "")


def test_info_names_the_versions_the_device_and_the_path(capsys):
    assert main(["info"]) == 0
    facts = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert facts["tokendraw"] == tokendraw.__version__
    assert torch.__version__.startswith(facts["torch"])
    assert facts["path"].startswith("CUDA kernel" if facts["device"].startswith("cuda") else "native CPU code")


def test_two_ranks_under_torchrun_print_one_processs_output_once(generate, folder, device):
    arguments = ["a", "b", "c", "--json", "--max-tokens=6", "--temperature=1", "--seed=3", f"--device={device}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["--nproc-per-node=2", "-m", "tokendraw", "generate", "--model", folder, "--dp-sampling", *arguments]
    with subprocess.Popen([*torchrun, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            out, _ = process.communicate(timeout=300 if device == "cpu" else 90)
        finally:
            process.terminate()  # unlike a kill, this lets torchrun end its workers
    assert process.returncode == 0
    expected = records(generate(*arguments)[1])
    assert [record["tokens"] for record in records(out)] == [record["tokens"] for record in expected]
