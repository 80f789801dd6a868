"""Imports ONNX files, through the package onnx."""
