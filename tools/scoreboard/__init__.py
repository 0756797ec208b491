"""Times attnjit beside its peers. Needs a GPU and PyTorch."""
