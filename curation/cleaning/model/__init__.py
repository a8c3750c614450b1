"""The likelihoods and priors, and their fit. docs/model.md writes them down."""
