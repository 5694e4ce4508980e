"""A run: stages that improve a policy within one budget, and the proof of what is delivered."""
