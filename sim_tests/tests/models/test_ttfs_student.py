"""The spiking transformer, on tiny random teachers."""

import itertools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from blockspike.golden.ttfs.device import IN2O3, ideal_table
from blockspike.golden.ttfs.neuron import fire
from blockspike.models.ttfs import arithmetic
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.models.ttfs.deployment import Deployed
from blockspike.models.ttfs.evaluation import device_run, measure, open_student
from blockspike.models.ttfs.export import export_layer
from blockspike.models.ttfs.layers import IDEAL, Coding, Run, Spikes, SpikingLinear
from blockspike.models.ttfs.metrics import metrics, standard_error
from blockspike.models.ttfs.settings import Settings
from blockspike.models.ttfs.stages import load_stage
from blockspike.models.ttfs.training import Job, train
from blockspike.scripts.cli import cli
from blockspike.support.errors import VerificationError

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", *"abcdefghij"]
SIZES = {"vocab_size": 16, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


def quiet(*_):
    pass


def save_teacher(folder, family, outputs=2, seed=0):
    """With `outputs` None, a plain encoder."""
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    width = {"hidden_dim" if family == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(
        family, **SIZES, **width, num_labels=outputs or 2, initializer_range=0.15
    )
    torch.manual_seed(seed)
    kind = transformers.AutoModelForSequenceClassification if outputs else transformers.AutoModel
    kind.from_config(config).save_pretrained(folder)
    return folder


def save_rows(path, pairs=False, labels=("0", "1")):
    rng, lines = random.Random(0), ["sentence1\tsentence2\tlabel" if pairs else "sentence\tlabel"]
    for index in range(200):
        words = [("bad", "good")[index % 2], *rng.choices(WORDS[6:], k=rng.randint(1, 7))]
        lines.append("\t".join([" ".join(words), *["a b"] * pairs, labels[index % 2]]))
    path.write_text("\n".join(lines))
    return path


def command(*arguments, status=0):
    result = CliRunner().invoke(cli, ["ttfs", *map(str, arguments), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if status == 0 else result.stderr


def make_job(folder, family="distilbert", **settings):
    return Job(
        teacher=str(save_teacher(folder / "teacher", family)),
        dataset=read_dataset(save_rows(folder / "rows.tsv", pairs=family == "bert")),
        device=IN2O3.with_variation(0.05),
        settings=Settings(**{"max_steps": 6, "batch_tokens": 64} | settings),
        checkpoint_seconds=0,
        out=folder / "student",
    )


@pytest.fixture(
    scope="module",
    params=[("distilbert", 4, None), ("bert", 1, None), ("bert", 8, 1), ("bert", 1, 2)],
    ids=str,
)
def job(request, tmp_path_factory):
    family, bits, dead_zone = request.param
    made = make_job(tmp_path_factory.mktemp("job"), family, weight_bits=bits, dead_zone=dead_zone)
    train(made, quiet)
    return made


def quantised_block(saved, state, shape):
    """An ordinary quantised block, from the saved tensors alone: every product's input and output.

    It yields each tensor of levels, and last the block's output. Floats follow the student's own
    order of operations, so that a value on a rounding boundary falls the same way.
    """

    def step(name):
        return 2 ** saved[f"{name}.log_step"].round()

    def clip(levels, low, dead_zone=shape.dead_zone):
        if low == 0 or dead_zone is None:
            return levels.clamp(low, low + 15)
        return levels.clamp(-7, 7) * (levels.abs() > dead_zone)

    def nearest(values, name, low):
        return clip((values / step(name) + 0.5).floor().long(), low)

    def encode(name, values):
        scaled = (values - saved[f"{name}.shift"]) * saved[f"{name}.log_gain"].exp()
        return nearest(
            torch.cat([scaled, scaled[:, saved[f"{name}.sources"]]], 1), f"{name}.coding", -8
        )

    def linear(name, levels, source):
        sums = 8 * levels @ saved[f"{name}.latent"].long().T
        return sums, saved[f"{name}.log_scale"].exp() * step(source) / 8

    def requantise(name, levels, source, low, sign_only=False):
        sums, count = linear(name, levels, source)
        divisor = step(f"{name}.coding") / count
        bias = (saved[f"{name}.bias"] / count + divisor / 2 * (not sign_only)).round().long()
        out = (sums + bias) // divisor.round().long().clamp(min=1)
        return torch.where(out >= 0, 1, -1) if sign_only else clip(out, low)

    def add_and_norm(name, norm, levels, source):
        sums, count = linear(name, levels, source)
        summed = state + torch.addcmul(saved[f"{name}.bias"], sums.float(), count)
        weight, bias = saved[f"{norm}.weight"], saved[f"{norm}.bias"]
        return torch.layer_norm(summed, [shape.channels], weight, bias, shape.epsilon)

    def heads(levels):
        return levels.view(len(levels), shape.heads, -1).transpose(0, 1)

    inputs, source = encode("attention_encoder", state), "attention_encoder.coding"
    query = heads(requantise("query", inputs, source, -8))
    key, value = (
        heads(requantise(n, inputs, source, -8, shape.kv_bits == 1)) for n in ("key", "value")
    )
    scale = step("query.coding") * step("key.coding") * saved["log_sharpness"].exp()
    weights = nearest(((query @ key.mT) * scale).softmax(-1), "probability_coding", 0)
    mixed = (weights @ value) * (step("probability_coding") * step("value.coding"))
    context = nearest(mixed.transpose(0, 1).flatten(1), "context_coding", -8)
    state = add_and_norm("output", "attention_norm", context, "context_coding")
    normed = encode("feed_forward_encoder", state)
    hidden = requantise("expand", normed, "feed_forward_encoder.coding", 0)
    levels = [inputs, inputs, inputs, query[None], weights[None], context, normed, hidden]
    return levels, add_and_norm("contract", "output_norm", hidden, "expand.coding")


@torch.no_grad()
def test_spiking_equals_quantised_layer_by_layer(job):
    student, _, corpus = open_student(job.out, job.dataset)
    student.cpu()
    tensors = {k: torch.tensor(v) for k, v in load_file(job.out / "student.safetensors").items()}
    for row in range(10):
        seen, batch = [], corpus.batch([row])
        _, states = student(batch, Run(IDEAL.draw_table, lambda _, a, s=seen: s.append(a.spikes)))
        state, expected = student.embed(batch), []
        for index, actual in enumerate(states):
            saved = {k.removeprefix(f"blocks.{index}."): v for k, v in tensors.items()}
            levels, state = quantised_block(saved, state, student.shape)
            expected += levels
            assert torch.equal(actual, state)
        for spikes, levels in zip(seen, expected, strict=True):
            assert torch.equal(spikes.levels.long(), levels)
            assert len(levels.unique()) > 1


@pytest.mark.parametrize("name", ["query", "key", "expand", "output"])
def test_an_exported_layer_fires_step_by_step_as_pytorch_does(job, name):
    student, device, corpus = open_student(job.out, job.dataset)
    table = device.sample(4).noisy_table(3, np.random.default_rng(0))
    exported = export_layer(student, f"blocks.1.{name}", corpus, range(20), table)
    assert np.array_equal(exported.layer.respond(exported.inputs), exported.outputs)
    ideal = replace(exported.layer, table=ideal_table(4, 3))
    assert not np.array_equal(ideal.respond(exported.inputs), exported.outputs)


def test_every_product_runs_on_spiking_layers_and_every_spike_is_counted(job):
    student, device, corpus = open_student(job.out, job.dataset)
    macs, sent = [], []

    def hardware(layer, levels, _bits):
        macs.append(len(levels) * layer.weights.size)
        out = layer.respond(levels)
        sent.append((np.count_nonzero(levels), np.count_nonzero(out)))
        return out

    def run(rows, layers):
        network = layers and Deployed(student, layers)
        return measure(student, corpus, rows, device_run(device, None, 0), network=network)

    ours, theirs = run(range(9), hardware), run(range(9), None)
    assert np.array_equal(ours.logits, theirs.logits)
    assert ours.record == theirs.record
    lengths = corpus.lengths[:9]
    assert sum(macs) == 2 * 24 * (lengths * (3 * 25 + 24 + 2 * 25 + 48 + 2 * lengths)).sum()
    sent.clear()
    record = run([0], hardware).record
    # A block's calls: query, key, value, two heads of scores and of context, and the last three.
    inputs, outputs = np.reshape(sent, (2, 10, 2)).sum(0).T
    spikes = inputs[[0, 5, 6, 8]].sum() + outputs[[0, 1, 2, 5, 6, 8]].sum()
    assert record["spikes_per_token"] == pytest.approx(spikes / lengths[0])
    for wrong in range(10):

        def faulty(layer, levels, _bits, calls=itertools.count(), wrong=wrong):  # noqa: B008
            out = layer.respond(levels)
            if next(calls) != wrong:
                return out
            return np.full_like(out, 15) if layer.threshold else out * -3 + 1

        with pytest.raises(VerificationError, match=r"of blocks\.0"):
            run(range(1), faulty)


def test_padding_changes_no_logit_and_no_rate(job):
    student, _, corpus = open_student(job.out, job.dataset)
    rows = [int(corpus.lengths.argmin()), int(corpus.lengths.argmax())]
    both, *alone = (measure(student, corpus, r, IDEAL, quiet) for r in (rows, rows[:1], rows[1:]))
    assert both.logits == pytest.approx(np.vstack([m.logits for m in alone]), abs=1e-5)
    for name, power in (("scores", 1), ("context", 2), ("contract", 1)):
        rate, *rates = (
            m.record["layers"][f"blocks.0.{name}"]["spike_rate"] for m in (both, *alone)
        )
        assert rate == pytest.approx(np.average(rates, weights=corpus.lengths[rows] ** power))


def test_forward_is_the_noisy_device_and_backward_the_nominal_network():
    torch.manual_seed(0)
    layer, table = SpikingLinear(6, 5, 4, Coding(False)), ideal_table(4, 3) + np.arange(15) % 7
    layer.latent.data = torch.randint(-2, 3, (5, 6)).float()
    levels = torch.randint(0, 16, (40, 6)).float().requires_grad_()
    out = layer(Spikes(levels, torch.tensor(0.25), 0), Run(lambda: table)).levels
    out.sum().backward()
    weights = layer.latent.detach()
    membranes = np.append(0, table[::-1])[levels.detach().long()] @ weights.long().numpy().T + 16
    assert np.array_equal(out.detach(), fire(membranes, 32, 4, False))
    slope = torch.tensor((membranes >= 0) & (membranes < 16 * 32)) * 0.25
    assert 0 < slope.count_nonzero() < slope.numel()
    assert torch.allclose(levels.grad, slope @ weights)
    assert torch.allclose(layer.latent.grad, slope.T @ levels.detach(), rtol=0.01)


def test_the_integer_product_is_the_same_without_vnni(monkeypatch):
    left, right = torch.randint(-128, 128, (2, 9, 700), dtype=torch.int8)
    expected = (left.long() @ right.long().T).float()
    assert torch.equal(arithmetic.integer_product(left, right), expected)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert torch.equal(arithmetic.integer_product(left, right), expected)


def test_training_brings_the_student_nearer_to_its_teacher(tmp_path):
    job = make_job(tmp_path, weight_bits=2, max_steps=0)
    settings = replace(job.settings, max_steps=60, epochs=5)
    longer = replace(job, settings=settings, checkpoint_seconds=99, out=tmp_path / "longer")
    assert train(longer, quiet)["logit_error"] < 0.9 * train(job, quiet)["logit_error"]


def test_a_silent_zero_a_dead_zone_and_a_penalty_each_save_spikes(tmp_path):
    job, counts = replace(make_job(tmp_path), checkpoint_seconds=99, overwrite=True), []
    for dead_zone, penalty in ((None, 0), (0, 0), (1, 0), (1, 30)):
        settings = replace(job.settings, dead_zone=dead_zone, max_steps=15)
        each = replace(job, settings=settings, spike_penalty=penalty, learning_rate=10)
        counts.append(train(each, quiet)["spikes_per_token"])
    assert all(later < 0.98 * earlier for earlier, later in itertools.pairwise(counts)), counts


def test_a_student_teaches_the_next_stage(tmp_path):
    job = make_job(tmp_path, "bert", weight_bits=8, max_steps=0)
    first = train(job, quiet)
    student, _, corpus = open_student(job.out, job.dataset)
    with torch.no_grad():
        state = student.embed(corpus.batch(range(50)))
        floats = load_stage(job.out, None).blocks()[0].value(state)
        spikes = student.blocks[0].value(student.blocks[0].attention_encoder(state), IDEAL)
    assert (spikes.levels * spikes.step - floats).std() < 0.25 * floats.std()
    second = train(replace(job, teacher=str(job.out), out=tmp_path / "second"), quiet)
    assert second["teacher"]["score"] == first["score"]
    assert second["logit_error"] < 2 * first["logit_error"]


def test_a_killed_run_resumes_to_the_same_student(tmp_path):
    job = make_job(tmp_path)

    def kill(what, done, _total):
        if (what, done) == ("Distilling", 4):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job, kill)
    assert "interrupted" in command("eval", job.out, "--data", job.dataset.path, status=2)
    with pytest.raises(ValueError, match="differs from this one in seed"):
        train(replace(job, settings=replace(job.settings, seed=1)), quiet)
    save_teacher(tmp_path / "teacher", "distilbert", seed=1)
    with pytest.raises(ValueError, match="differs from this one in teacher_files"):
        train(job, quiet)
    save_teacher(tmp_path / "teacher", "distilbert")
    assert train(job, quiet)["resumed_at"] == 4
    train(replace(job, out=tmp_path / "unbroken"), quiet)
    resumed, unbroken = (f / "student.safetensors" for f in (job.out, tmp_path / "unbroken"))
    assert resumed.read_bytes() == unbroken.read_bytes()
    assert not list(job.out.glob("*checkpoint*"))


def test_no_teacher_or_finished_student_is_replaced_unasked(tmp_path):
    job = make_job(tmp_path, max_steps=0)
    train(job, quiet)
    (tmp_path / "link").symlink_to(job.teacher)
    other = save_teacher(tmp_path / "other", "bert")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    source = ["--train", job.dataset.path, "--max-steps", 0]
    for start in (["train", "--teacher"], ["tune", "--model"]):
        for out in (job.teacher, tmp_path / "link"):
            assert "teacher's folder" in command(
                *start, job.teacher, *source, "--out", out, "--overwrite", status=2
            )
        for out in (other, job.out):
            assert "holds" in command(*start, job.teacher, *source, "--out", out, status=2)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    again = ["--out", job.out, "--weight-bits", 2, "--overwrite"]
    assert (
        command("train", "--teacher", job.teacher, *source, *again)["architecture"]["weight_bits"]
        == 2
    )


def test_a_tuned_teacher_its_student_and_the_whole_student_on_the_verilog(tmp_path):
    base, teacher = save_teacher(tmp_path / "base", "bert", 1), tmp_path / "teacher"
    data, out = save_rows(tmp_path / "rows.tsv", labels=("no", "yes")), tmp_path / "student"
    sizes = ["--max-steps", 60, "--epochs", 9, "--batch-tokens", 128, "--learning-rate", 3]
    assert (
        command("tune", "--model", base, "--train", data, "--out", teacher, *sizes)["score"] > 0.9
    )
    options = ["--max-steps", 0, "--dead-zone", 1, "--max-length", 48]
    command("train", "--teacher", teacher, "--train", data, "--out", out, *options)
    scoring = ["eval", out, "--data", data, "--rows", 6, "--noisy", "--teacher", teacher]
    golden, rtl = command(*scoring), command(*scoring, "--backend", "rtl", "--neurons", 5)
    assert golden["gap"] == pytest.approx(golden["teacher"]["accuracy"] - golden["accuracy"])
    assert golden | {"backend": "rtl"} == {key: rtl[key] for key in golden}
    assert rtl["cycles_per_token"] > rtl["spikes_per_token"]


def test_from_a_plain_encoder_to_verilog_and_energy(tmp_path):
    teacher, out = save_teacher(tmp_path / "teacher", "bert", None), tmp_path / "student"
    data = save_rows(tmp_path / "rows.tsv", labels=("no", "yes"))
    sizes = ["--max-steps", 60, "--epochs", 9, "--batch-tokens", 128, "--learning-rate", 3]
    assert command("train", "--teacher", teacher, "--train", data, "--out", out, *sizes)[
        "teacher_tuned"
    ]
    ideal, noisy = (
        command("eval", out, "--data", data, *more) for more in ([], ["--variation", 0.3])
    )
    assert ideal["accuracy"] > 0.9
    assert ideal["layers"] != noisy["layers"]
    plot = tmp_path / "variation.png"
    swept = command("variation", out, "--data", data, "--variations", "0,0.3", "--plot", plot)
    (scores,) = swept["students"].values()
    assert (scores["0.0"], scores["0.3"][0]) == ([ideal["accuracy"]], noisy["accuracy"])
    assert plot.exists()
    where = ["--data", data, "--out", tmp_path / "rtl"]
    exported = command("export", out, *where, "--neurons", 5, "--variation", 0.1)
    assert exported["tiles"] == 10
    assert exported["spikes"] > 0
    assert exported["differ_from_ideal"] > 0
    assert np.load(tmp_path / "rtl" / "layer.npz")["weights"].shape == (48, 25)
    assert "trained weights" in command("export", out, *where, "--layer", "pooler", status=2)
    assert command("energy", out)["rates"] == "measured"


def test_regression_on_pairs(tmp_path):
    teacher, out = save_teacher(tmp_path / "teacher", "bert", 1), tmp_path / "student"
    data = save_rows(tmp_path / "rows.tsv", pairs=True, labels=("0.5", "4.2"))
    report = command(
        "train",
        "--teacher",
        teacher,
        "--train",
        data,
        "--out",
        out,
        "--max-steps",
        2,
        "--max-length",
        12,
    )
    assert (
        report["rows_cut"] == sum(len(row[0].split()) > 7 for row in read_dataset(data).texts) > 0
    )
    assert report["pearson"] == pytest.approx(report["teacher"]["pearson"], abs=0.2)
    assert command("eval", out, "--data", data)["accuracy"] is None


@pytest.mark.parametrize(
    ("family", "labels", "message"),
    [("roberta", ("0", "1"), "must be a BERT"), ("bert", ("0", "2"), "line 3: the label '2'")],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, family, labels, message):
    teacher, out = save_teacher(tmp_path / "teacher", family), tmp_path / "student"
    data = save_rows(tmp_path / "rows.tsv", labels=labels)
    assert message in command(
        "train", "--teacher", teacher, "--train", data, "--out", out, status=2
    )
    assert not out.exists()


def test_metrics_against_scikit_learn():
    from sklearn.metrics import f1_score, matthews_corrcoef

    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(50, 2)), rng.integers(0, 2, 50)
    found = metrics(logits, targets)
    assert found["standard_error"] == pytest.approx(np.sqrt(0.25 / 50), rel=0.1)
    assert standard_error(targets, logits, logits) == 0
    assert found["f1"] == pytest.approx(f1_score(targets, logits.argmax(1)))
    assert found["matthews"] == pytest.approx(matthews_corrcoef(targets, logits.argmax(1)))
