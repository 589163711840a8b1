"""HLO as XLA writes it: reading it into the `hlo` dialect, and making a module of it that runs."""
