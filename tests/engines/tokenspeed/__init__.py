"""TokenSpeed needs an accelerator, so these run the parts of it that surround a sampler, with a toy for the model."""
