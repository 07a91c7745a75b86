"""What is behind `logprobs` and `linear_logprobs`. Start reading at autograd.py."""
