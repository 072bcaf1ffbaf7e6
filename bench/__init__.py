"""./dev bench: our speed against our peers', from alternating trials in one run."""
