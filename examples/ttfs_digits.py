"""Handwritten digits through two chained `ttfs_layer`s, against their quantised twin.

    python examples/ttfs_digits.py [--out build/digits]

It needs scikit-learn, which also holds the data: the UCI optical digits of Alpaydin and Kaynak.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from blockspike.explore.ttfs.plots import plot_raster
from blockspike.golden.ttfs.device import IN2O3
from blockspike.golden.ttfs.events import event_levels, spike_events
from blockspike.golden.ttfs.neuron import Layer
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.sim_tests.harness.ttfs import simulate_layer

Integers = NDArray[np.int64]

#: One design serves both layers. The second leaves some inputs and neurons unused.
SPEC = LayerSpec(fan_in=64, neurons=16, table="loaded")
TOP = SPEC.steps
UNIT = 1 << SPEC.fraction_bits


def quantise(network: MLPClassifier, levels: Integers) -> list[Layer]:
    """Each layer's weights to 4 bits, with a threshold that spreads its outputs over the levels."""
    layers, step = [], 1 / TOP
    for real, real_bias in zip(network.coefs_, network.intercepts_, strict=True):
        scale, (inputs, outputs) = np.quantile(np.abs(real), 0.995) / 7, real.shape
        weights = np.zeros((SPEC.neurons, SPEC.fan_in), np.int64)
        weights[:outputs, :inputs] = np.rint(real.T / scale).clip(-8, 7)
        bias = np.zeros(SPEC.neurons, np.int64)
        bias[:outputs] = np.rint(real_bias / (scale * step) * UNIT)
        threshold = int(np.quantile(sums(weights, bias, levels), 0.999) / TOP)
        layers.append(Layer(weights, bias + threshold // 2, threshold, SPEC.nominal_table))
        levels, step = twin(layers[-1:], levels), scale * step * threshold / UNIT
    return layers


def sums(weights: Integers, bias: Integers, levels: Integers) -> Integers:
    return levels @ weights[:, : levels.shape[1]].T * UNIT + bias


def twin(layers: list[Layer], levels: Integers) -> Integers:
    """The ordinary integer network: multiply, add, divide and clip."""
    for layer in layers:
        levels = (sums(layer.weights, layer.bias, levels) // layer.threshold).clip(0, TOP)
    return levels


def verilog(layers: list[Layer], levels: Integers) -> list[Integers]:
    """Every layer's levels. One layer's output events are the next one's input, untouched."""
    events, outputs = spike_events(SPEC, levels), []
    for layer in layers:
        events = simulate_layer(SPEC, layer, events)
        outputs.append(event_levels(SPEC, events))
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify digits on two spiking layers.")
    parser.add_argument("--out", type=Path, default=Path("build/digits"))
    raster = parser.parse_args().out / "raster.png"

    pixels, digits = load_digits(return_X_y=True)
    images = pixels.astype(np.int64).clip(0, TOP)
    train, test, train_digits, test_digits = train_test_split(images, digits, random_state=0)
    network = MLPClassifier((SPEC.neurons,), solver="lbfgs", alpha=0.5, tol=1e-3, random_state=0)
    layers = quantise(network.fit(train / TOP, train_digits), train)

    hidden, output = verilog(layers, test)
    if not np.array_equal(output, twin(layers, test)):
        raise SystemExit("The Verilog differs from its quantised twin.")
    print(f"The Verilog equals its quantised twin on all {len(test)} images.")
    print(f"{'float network':32}accuracy {network.score(test / TOP, test_digits):.1%}")
    # The earliest spike names the digit.
    print(f"{'ideal table':32}accuracy {np.mean(output.argmax(1) == test_digits):.1%}")

    rng, bits, fraction = np.random.default_rng(0), SPEC.bits, SPEC.fraction_bits
    for name, variation, clock in [
        ("100 ns clock", 0.0, "100ns"),
        ("500 ns clock", 0.0, "500ns"),
        ("synthetic variation of 2%", 0.02, None),
        ("synthetic variation of 10%", 0.1, None),
    ]:
        sampling = IN2O3.with_variation(variation).sample(bits, clock)
        real = [replace(layer, table=sampling.noisy_table(fraction, rng)) for layer in layers]
        real_hidden, real_output = verilog(real, test)
        if not np.array_equal(real_hidden, real[0].respond(test)):
            raise SystemExit("The Verilog differs from the golden model.")
        print(
            f"{name:32}accuracy {np.mean(real_output.argmax(1) == test_digits):.1%}; levels unlike "
            f"the ideal: {np.mean(real_hidden != hidden):.1%} hidden, "
            f"{np.mean(real_output[:, :10] != output[:, :10]):.1%} output"
        )

    shown = {"pixels": test[0], "hidden layer": hidden[0], "output layer": output[0]}
    plot_raster(raster, shown, TOP, f"A {test_digits[0]}, read as {output[0].argmax()}")
    print(f"Saved {raster}")


if __name__ == "__main__":
    main()
