"""Cloning, PPO, the counterfactual learner, and the loop that they share."""
