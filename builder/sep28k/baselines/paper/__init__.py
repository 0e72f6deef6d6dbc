"""The models of Bayerl et al. (2022) and of Smits and ten Bosch, and ridge regression."""
