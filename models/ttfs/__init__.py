"""The spiking transformer: conversion, training, evaluation and export."""
