"""The wide benchmark: many public architectures, each at batch 1 and at one that fills a GPU."""
