"""Fine-tuning a proposal on the weighted particles of SMC."""
