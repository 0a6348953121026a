"""`generate`, in the golden model, the Verilog and the exported C."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner

from blockspike import AcceleratorSpec, GoldenBackend, RtlBackend, generate
from blockspike.explore.export.core import write_export
from blockspike.explore.export.software import software_files
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.models.chip_checkpoint import Checkpoint
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.session import Session
from blockspike.scripts.cli import cli
from blockspike.sim_tests.harness.accelerator import simulator_library

#: The accelerator's own tests build this chip's simulator too.
SMALL = ACCELERATOR.presets[0]
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
STRICT_C = ["-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def run(*words):
    return CliRunner().invoke(cli, ["generate", *map(str, words)], catch_exceptions=False)


def report(*words):
    return json.loads(run(*words, "--json").stdout)


def encoded(folder, text):
    return transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids


def test_a_wide_format_continues_as_transformers_does(tiny_folder, tiny_model):
    folder = tiny_folder("llama")
    prompt = torch.tensor([encoded(folder, "Words")])
    expected = tiny_model("llama").generate(prompt, max_new_tokens=8, do_sample=False)[0, 5:]
    found = report(folder, "--prompt", "Words", "--max-tokens", 8, "--format", "bfp12")
    assert found["tokens"] == expected.tolist()
    text = transformers.AutoTokenizer.from_pretrained(folder).decode(expected)
    assert found["text"].strip() == text
    assert (found["prefill"]["tokens"], found["decode"]["tokens"]) == (5, 7)
    shown = run(folder, "--prompt", "Words", "--max-tokens", 8, "--format", "bfp12")
    assert shown.stdout_bytes.decode() == f"Words{found['text']}\n"
    assert f"7 tokens in {found['decode']['cycles']:,} cycles" in shown.stderr


def test_each_prompt_of_a_batch_ends_by_itself(tiny_folder):
    folder, prompts = tiny_folder("llama"), ["One", "and another"]
    alone = [generate(folder, prompt, max_tokens=5).tokens for prompt in prompts]
    ending = next(token for token in alone[0][:3] if token not in alone[1])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [ending]}))
    together = generate(folder, prompts, max_tokens=5)
    assert together.sequences == [alone[0][: alone[0].index(ending) + 1], alone[1]]


def test_sampling_repeats_with_its_seed(tiny_folder):
    folder = tiny_folder("gpt2")
    first, again, other = (
        generate(folder, "a", max_tokens=4, temperature=2, seed=seed).tokens for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("family", "words", "cause"),
    [
        ("opt", ["--prompt", "a"], "not model_type 'opt'"),
        ("llama", ["--prompt", ""], "prompt is empty"),
        ("llama", ["--prompt", "ab", "--max-tokens", 160], "max_position_embeddings of 160"),
        ("llama", ["--prompt", "a", "--max-row", 8], "raise --max-row"),
    ],
)
def test_bad_input_is_named(tiny_folder, family, words, cause):
    result = run(tiny_folder(family), *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_damaged_file_is_named(tiny_folder):
    path = tiny_folder("llama") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    assert f"cannot read {path}" in run(path.parent, "--prompt", "a").stderr


@pytest.fixture(params=["llama", "gpt2"])
def folder(request, tiny_folder, monkeypatch):
    """A model for the small chip, with the usual cache, which holds its simulator."""
    monkeypatch.undo()
    path = tiny_folder(request.param)
    network = transformers.AutoModelForCausalLM.from_pretrained(path)
    if request.param == "llama":
        network.bfloat16()  # its embeddings then take two bytes in an export
    else:
        network.config.activation_function = "silu"  # the chip has no GELU
    network.save_pretrained(path)
    return path


def test_the_verilog_gives_the_same_logits_on_a_bus_that_stalls(folder):
    spec, logits = AcceleratorSpec(**SMALL), []
    tensors = Checkpoint(folder, spec)
    for backend in (GoldenBackend(spec), RtlBackend(spec, latency=30, stalls=20)):
        session = Session(MemoryMap(spec, tensors.shape, 20, batch=2), tensors, backend)
        logits.append([session.feed({0: ids, 1: ids[-2:]})[0] for ids in (range(19), [7])])
    np.testing.assert_array_equal(*logits)


def test_the_verilog_gives_the_same_tokens_in_the_predicted_time(folder):
    words = [folder, "--prompt", "Eleven long", "--max-tokens", 3, *FLAGS]
    golden, rtl = (report(*words, "--backend", name) for name in ("golden", "rtl"))
    assert rtl["tokens"] == golden["tokens"]
    for phase in ("prefill", "decode"):
        assert rtl[phase]["bus_bytes"] == pytest.approx(golden[phase]["bus_bytes"], rel=0.01)
        assert rtl[phase]["cycles"] == pytest.approx(golden[phase]["cycles"], rel=0.1)


def test_the_exported_c_gives_the_same_tokens_on_the_verilated_chip(folder, tmp_path):
    """The text passes from one item of tokens into the next."""
    spec, prompt = AcceleratorSpec(**SMALL), "Fourteen bytes"
    write_export(software_files(spec, folder, context=20), tmp_path / "out")
    software = tmp_path / "out" / "software"
    build = ["cc", *STRICT_C, *software.glob("*.c"), simulator_library(spec), "-o", "generate"]
    subprocess.run(build, cwd=software, check=True)

    def continued(count):
        words = ["./generate", "model.bin", *map(str, [count, *encoded(folder, prompt)])]
        return subprocess.run(words, cwd=software, capture_output=True, text=True, check=False)

    expected = generate(folder, prompt, max_tokens=7, **SMALL).tokens
    assert list(map(int, continued(7).stdout.split())) == expected
    assert "must fit the exported context" in continued(8).stderr


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_the_driver_is_freestanding_on_rv32(tiny_folder, tmp_path):
    write_export(software_files(AcceleratorSpec(), tiny_folder("llama")), tmp_path / "out")
    software = tmp_path / "out" / "software"
    (software / "both.c").write_text('#include "blockspike.c"\n#include "model.c"\n')
    target = ["--target=riscv32", "-march=rv32im", "-ffreestanding", "-nostdlibinc"]
    subprocess.run(["clang", *target, *STRICT_C, "-c", "both.c"], cwd=software, check=True)
    symbols = subprocess.check_output(["nm", "both.o"], cwd=software, text=True)
    assert " T model_generate" in symbols
    assert " U " not in symbols
