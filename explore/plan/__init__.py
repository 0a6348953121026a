"""From a model and a budget to the accelerator to build."""
