"""The PyTorch code: language-model emulation and the spiking transformer."""
