"""A coverage-guided dtype fuzzer for torch.compile."""
