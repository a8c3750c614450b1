"""One thin module per stage. The CLI, the API and DVC all call these."""
