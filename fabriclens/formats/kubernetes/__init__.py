"""Pods as the API server lists them, and their GPUs as the kubelet does."""
